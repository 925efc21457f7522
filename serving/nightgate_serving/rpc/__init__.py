"""gRPC. Importing this starts gRPC's runtime, so a process that will fork must not."""
