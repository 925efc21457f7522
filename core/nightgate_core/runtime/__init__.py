"""Loads SavedModels and runs them through TensorFlow's C API."""
