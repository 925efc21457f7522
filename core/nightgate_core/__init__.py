"""What training and serving share: the version store, the runtime and the gate."""
