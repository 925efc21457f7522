"""Generated protocol buffer classes. `make stubs` rebuilds them."""
