"""The HTTP/1.1 transport. It knows nothing about models."""
