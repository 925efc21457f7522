"""Logs, counters and request metrics."""
