"""Tensors, rows and schemas, and their forms as protocol buffers and TFRecord files."""
