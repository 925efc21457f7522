def pytest_make_parametrize_id(val, argname):
    """Parallel runs must agree on names, and bytes such as a gzip header hold the time."""
    return argname if isinstance(val, bytes) else None
