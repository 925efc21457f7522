"""The protocols that callers speak. Each is a codec and a few routes."""
