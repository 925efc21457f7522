"""Puts a worker together: its two ports, its routes and its pages."""
