"""The demo: trains, serves and refuses a broken retrain, with the real commands."""
