"""The calls and messages that pass between the manager, the checker and the workers."""
