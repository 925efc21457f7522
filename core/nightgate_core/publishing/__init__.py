"""Gates a staged export on held-out rows, and publishes it or sets it aside."""
