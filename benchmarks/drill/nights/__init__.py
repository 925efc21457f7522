"""The trainer's drill: sound and broken nights on public tables, through the real training job."""
