"""What runs inside a task process: networks, steps, checkpoints and the export."""
