"""The whole story, told with the real commands on a generated table."""
