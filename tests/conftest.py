import os

from tests.support import buckets

_CLOSED = "127.0.0.1:9"

# Should a test outside the buckets' namespace name a bucket, it must reach no cloud, no metadata
# address and none of the developer's keys.
if not buckets.is_isolated():
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            del os.environ[name]
    os.environ |= {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_ENDPOINT_URL": f"http://{_CLOSED}",
        "STORAGE_EMULATOR_HOST": _CLOSED,
        "AZURE_STORAGE_CONNECTION_STRING": "AccountName=dummy;AccountKey=ZHVtbXk=;"
        f"BlobEndpoint=http://{_CLOSED}/dummy",
    }


def pytest_make_parametrize_id(val, argname):
    """Parallel runs must agree on names, and bytes such as a gzip header hold the time."""
    return argname if isinstance(val, bytes) else None
