"""Samples and summarises live traffic, and raises alerts about it."""
