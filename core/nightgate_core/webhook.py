"""Tells a chat channel or a pager, by posting JSON."""

import contextlib
import html
import http.client
import re
import time
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec

from nightgate_core.errors import InputError, NightgateError

TIMEOUT_SECONDS = 5
RETRY_AFTER_SECONDS = (1, 4, 15)


def check_url(url: str) -> str:
    """Refuses now what would fail at the first alert, with an error that quotes the URL."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"[!-~]+", url) and parts.username is None
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise InputError(
        "The webhook must be an http:// or https:// URL with a host, and with no user name. "
        "Percent-encode any spaces and letters outside ASCII."
    )


def post(url: str, text: str, details: Mapping[str, object]) -> None:
    """Blocks while it retries. Errors leave the URL out, because it is usually a secret."""
    # Chat services read `text` as markup, and it holds names from users' data.
    body = msgspec.json.encode({"text": html.escape(text, quote=False), **details})
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    for pause in (*RETRY_AFTER_SECONDS, None):
        try:
            urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
            return
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            if pause is None:
                raise NightgateError(f"The webhook failed: {error}") from error
            time.sleep(pause)
