"""Places, starts and watches the tasks of a job. Nothing here imports TensorFlow."""
