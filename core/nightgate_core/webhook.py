"""Tells a chat channel or a pager, by posting JSON in the form that its service accepts."""

import contextlib
import html
import logging
import re
import urllib.request
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urljoin, urlsplit

import msgspec

from nightgate_core.errors import InputError, NightgateError
from nightgate_core.personal import masked

if TYPE_CHECKING:
    import urllib3

TIMEOUT_SECONDS = 5
RETRIES, BACKOFF_SECONDS = 3, 3.0  # It tries again at once, then after 6 s, then after 12 s.
_RETRIED_STATUSES = (408, 429, *range(500, 600))
# A 302 or 303 is left out: it usually leads to a sign-in page, which would answer 200.
_MOVED_STATUSES, _MAX_MOVES = (301, 307, 308), 3
_HEADERS = {"Content-Type": "application/json", "User-Agent": "nightgate"}
_MAX_CHAT_BYTES = 2000  # Discord's limit, in characters, is the lowest of the four.

Body = dict[str, Any]


def _generic(text: str, details: Body) -> Body:
    # Slack and the services that copy it read `text` as markup, and it holds users' own names.
    return {"text": html.escape(text, quote=False), **details}


def _slack(text: str, details: Body) -> Body:
    return _generic(_shortened(text), {}) | {"mrkdwn": False}


def _discord(text: str, details: Body) -> Body:
    literal = re.sub(r"[\\*_~`|<>#\[\]]", r"\\\g<0>", text)
    return {"content": _shortened(literal), "allowed_mentions": {"parse": []}}


def _google_chat(text: str, details: Body) -> Body:
    # It refuses unknown fields, and has no escapes. A space breaks a mention or a link.
    return {"text": _shortened(text.replace("<", "< "))}


def _teams(text: str, details: Body) -> Body:
    """A text run takes no Markdown. The other fields are for a workflow of the user's own."""
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": _shortened(text)}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return _generic(_shortened(text), details) | {"type": "message", "attachments": [attachment]}


def _shortened(text: str) -> str:
    if len(data := text.encode(errors="replace")) <= _MAX_CHAT_BYTES:
        return data.decode()
    return data[: _MAX_CHAT_BYTES - 3].decode(errors="ignore") + "..."


# Each service's name, the start of its URLs after the scheme, and its body.
_SERVICES: dict[str, tuple[str, Callable[[str, Body], Body]]] = {
    "slack": (r"hooks\.slack(-gov)?\.com/services/", _slack),
    "discord": (r"(\w+\.)?discord(app)?\.com/api/(?!.*/slack$)", _discord),
    "google-chat": (r"chat\.googleapis\.com/", _google_chat),
    "teams": (r"[^/]*\.(logic\.azure\.(com|us)|powerplatform\.com|webhook\.office\.com)/", _teams),
    "json": ("", _generic),
}


def check_url(url: str) -> str:
    """Refuses now what would fail at the first alert. The error does not quote the URL."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"[!-~]+", url) and parts.username is None
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise InputError(
        "The webhook must be an http:// or https:// URL with a host, and with no user name. "
        "Percent-encode any spaces and letters outside ASCII."
    )


def body_for(url: str, text: str, details: Mapping[str, object]) -> Body:
    """The host decides the form, unless the URL ends in a service's name, such as `#teams`."""
    parts = urlsplit(url)
    place = f"{parts.hostname}{parts.path}"
    by_host = next(service for service in _SERVICES.values() if re.match(service[0], place))
    _, write = _SERVICES.get(parts.fragment, by_host)
    return write(masked(text), masked(msgspec.to_builtins(details)))


def post(url: str, text: str, details: Mapping[str, object]) -> None:
    """Blocks while it retries. Errors leave the URL out, because it is usually a secret."""
    body = msgspec.json.encode(body_for(url, text, details))
    for _ in range(1 + _MAX_MOVES):
        response = _send(url, body)
        if 200 <= response.status < 300:
            return
        if response.status not in _MOVED_STATUSES or "Location" not in response.headers:
            break
        with contextlib.suppress(ValueError):
            moved = urljoin(url, response.headers["Location"])
            if urlsplit(moved).scheme in ("https", urlsplit(url).scheme):
                url = moved
                continue
        break
    advice = " Give the address that it redirects to." if 300 <= response.status < 400 else ""
    raise NightgateError(f"The webhook failed: it answered {response.status}.{advice}")


def _send(url: str, body: bytes) -> "urllib3.BaseHTTPResponse":
    import urllib3  # Most runs post nothing, and need not wait for it.

    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings quote the URL.
    retry = urllib3.Retry(
        RETRIES,
        allowed_methods=None,
        status_forcelist=_RETRIED_STATUSES,
        backoff_factor=BACKOFF_SECONDS,
        raise_on_status=False,
        respect_retry_after_header=False,  # It could ask for hours, and later alerts are waiting.
    )
    options = {"retries": retry, "timeout": TIMEOUT_SECONDS, "preload_content": False}
    try:
        with _pool(url) as pool:
            response = pool.urlopen(
                "POST", url.partition("#")[0], False, body=body, headers=_HEADERS, **options
            )
            response.close()
    except urllib3.exceptions.HTTPError as error:
        cause = getattr(error, "reason", None) or error
        raise NightgateError(f"The webhook failed: {type(cause).__name__}.") from None
    return response


def _pool(url: str) -> "urllib3.PoolManager":
    """It goes through the proxy that the usual environment variables name."""
    import urllib3

    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return urllib3.PoolManager()
    address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
    return urllib3.ProxyManager(address.url, proxy_headers=login)
