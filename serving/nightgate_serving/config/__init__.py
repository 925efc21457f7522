"""The server's flags and config files, and the settings that they come to."""
