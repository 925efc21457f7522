"""From a table to shuffled rows of numbers on disk. Nothing here imports TensorFlow."""
