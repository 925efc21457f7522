"""TensorFlow Serving's protocol, over HTTP and gRPC."""
