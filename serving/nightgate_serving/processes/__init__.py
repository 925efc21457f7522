"""The gunicorn master and the processes that it keeps alive."""
