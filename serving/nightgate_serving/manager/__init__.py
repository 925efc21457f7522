"""The manager: the one process that decides what is served, and tells the workers."""
