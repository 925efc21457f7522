"""The networks that can be trained, and their optimizers."""
