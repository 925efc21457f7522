"""Tells a chat channel or a pager, by posting JSON."""

import html
import http.client
import time
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec

from nightgate_core.errors import InputError, NightgateError

TIMEOUT_SECONDS = 5
RETRY_AFTER_SECONDS = (1, 4, 15)


def check_url(url: str) -> str:
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError("The webhook must be an http:// or https:// URL.")
    return url


def post(url: str, text: str, details: Mapping[str, object]) -> None:
    """Blocks while it retries. Errors leave the URL out, because it is usually a secret."""
    # Chat services read `text` as markup, and it holds names from users' data.
    body = msgspec.json.encode({"text": html.escape(text, quote=False), **details})
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    for pause in (*RETRY_AFTER_SECONDS, None):
        try:
            urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
            return
        except (OSError, http.client.HTTPException) as error:
            if pause is None:
                raise NightgateError(f"The webhook failed: {error}") from error
            time.sleep(pause)
