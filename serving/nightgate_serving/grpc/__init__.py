"""The gRPC transport. Importing its modules starts gRPC, so a process that will fork must not."""
