"""The checks. They take values and return findings: no disk, clock or TensorFlow."""
