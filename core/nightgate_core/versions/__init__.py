"""A model's versions: where they are stored, what is recorded, and which one is served."""
