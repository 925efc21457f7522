"""Runs a saved model on a table, for `predict`, `check` and `publish`."""
