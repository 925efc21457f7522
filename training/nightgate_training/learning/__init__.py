"""What runs inside a task process: the training steps, evaluation and checkpoints."""
