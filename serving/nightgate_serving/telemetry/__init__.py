"""Logs, counters, request metrics and the sending of traces."""
