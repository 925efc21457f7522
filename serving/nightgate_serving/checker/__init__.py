"""The process that tries candidates out, where a corrupt one can harm nothing else."""
