"""Makes obstore's client for a bucket, from each cloud's usual variables and files.

obstore reads most of those itself. This module adds others that the clouds' own tools honour.
Importing it needs the `cloud` extra.
"""

import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from nightgate_core.buckets.failures import BucketError, BucketRefusal
from nightgate_core.errors import Code

Client = S3Store | GCSStore | AzureStore

# A large transfer may take long. It is given up only when nothing moves.
_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "60s", "timeout": "1h"}
# botocore renews a token that has under ten minutes left, and obstore asks five minutes early.
_CREDENTIALS_LAST = timedelta(minutes=9)
_ENDPOINTS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_AZURE_FIELDS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}


def connect(scheme: str, bucket: str, retry_seconds: float) -> Client:
    """Sends no request. A request that fails is tried again for up to `retry_seconds`."""
    # Compose and Helm leave variables empty to mean unset, and obstore would use them as they are.
    for name in [name for name in _variables(scheme) if not os.environ.get(name)]:
        os.environ.pop(name, None)
    for name in _ENDPOINTS[scheme]:
        if not re.fullmatch(r"(https?://[^\s@]+)?", os.environ.get(name, "")):
            raise _misconfigured(f"{name} must be a URL such as https://HOST:PORT.")
    patience = timedelta(seconds=retry_seconds)
    options: dict[str, Any] = {
        # The clouds' own endpoints use TLS, so plain HTTP is used only where the user names it.
        "client_options": {"allow_http": True, **_TIMEOUTS},
        "retry_config": {
            "max_retries": 100,  # So many that the time decides.
            "retry_timeout": patience,
            "backoff": {"max_backoff": patience / 4},
        },
    }
    try:
        if scheme == "s3":
            if bundle := os.environ.get("AWS_CA_BUNDLE"):
                options["client_options"]["root_certificate"] = Path(bundle).read_bytes()
            return S3Store(bucket, **options, **_aws_settings())
        if scheme == "gs":
            return GCSStore(bucket, **options, **_google_settings())
        return AzureStore(bucket, **options, **_azure_settings())
    except BucketError:
        raise
    except Exception as error:  # Its text may quote a key.
        given = ", ".join(_variables(scheme))
        raise _misconfigured(
            f"The settings for {scheme}:// cannot be used ({type(error).__name__}). Check these "
            f"variables, and the files that they name: {given or 'none is set'}."
        ) from None


def _aws_settings() -> dict[str, Any]:
    """Keys in variables come first, then a profile, and then the pod's or the machine's role."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if re.search(r"[\0-\x1f]", os.environ.get(name, "")):
            raise _misconfigured(f"{name} holds a line break or another control character.")
    files = (
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
    )
    has_files = any(os.path.isfile(os.path.expanduser(file)) for file in files)  # noqa: PTH111, PTH113
    return _profile_settings() if has_files or os.environ.get("AWS_PROFILE") else {}


def _profile_settings() -> dict[str, Any]:
    """Only botocore knows all that a profile can say: keys, a role, single sign-on, a program."""
    from botocore.exceptions import BotoCoreError, ClientError, ProfileNotFound
    from botocore.session import Session

    session = Session()
    try:
        profile = session.get_scoped_config()
    except ProfileNotFound:
        raise _misconfigured(f"The AWS profile {session.profile!r} does not exist.") from None

    def credentials() -> dict[str, Any]:
        try:
            found = session.get_credentials()
            keys = found and found.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            keys, cause = None, type(error).__name__
        else:
            cause = "none was found"
        if not keys:
            raise BucketError(
                Code.UNAVAILABLE,
                f"The AWS profile {session.profile or 'default'!r} gives no credentials ({cause}). "
                "If it uses single sign-on, run `aws sso login`.",
            )
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
        }

    settings: dict[str, Any] = {}
    if not _any_set("AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"):
        credentials()  # A failure inside obstore would lose its message.
        settings["credential_provider"] = credentials
    if "region" in profile and not _any_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        settings["region"] = profile["region"]
    if "endpoint_url" in profile and not _any_set(*_ENDPOINTS["s3"]):
        settings["endpoint"] = profile["endpoint_url"]
    return settings


def _google_settings() -> dict[str, Any]:
    if host := os.environ.get("STORAGE_EMULATOR_HOST"):
        # With `skip_signature`, obstore would still ask the metadata server before each write.
        return {
            "base_url": host if "://" in host else f"http://{host}",
            "credential_provider": lambda: {"token": "emulator", "expires_at": None},
        }
    return {}


def _azure_settings() -> dict[str, Any]:
    parts = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").strip().split(";")
    given = dict(part.partition("=")[::2] for part in parts)
    settings = {key: given[field] for field, key in _AZURE_FIELDS.items() if field in given}
    if "EndpointSuffix" in given and "AccountName" in given:
        host = f"{given['AccountName']}.blob.{given['EndpointSuffix']}"
        settings.setdefault("endpoint", f"https://{host}")
    for name, key in (
        ("AZURE_STORAGE_ACCOUNT", "account_name"),
        ("AZURE_STORAGE_KEY", "account_key"),
    ):
        if value := os.environ.get(name):
            settings.setdefault(key, value)
    if "account_name" not in settings and not _any_set("AZURE_STORAGE_ACCOUNT_NAME"):
        raise _misconfigured(
            "az:// needs an account. Set AZURE_STORAGE_ACCOUNT, or an AccountName in "
            "AZURE_STORAGE_CONNECTION_STRING."
        )
    return settings


def _variables(scheme: str) -> list[str]:
    prefix = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}[scheme]
    return sorted(name for name in os.environ if name.startswith(prefix))


def _any_set(*names: str) -> bool:
    return any(map(os.environ.get, names))


def _misconfigured(message: str) -> BucketRefusal:
    return BucketRefusal(Code.FAILED_PRECONDITION, message)
