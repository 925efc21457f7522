"""Writes a trained network as a SavedModel that takes raw cells."""
