"""Summaries of columns, distances between them, and standard errors."""
