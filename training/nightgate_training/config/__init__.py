"""The settings of a training job, and the options for reading a table."""
