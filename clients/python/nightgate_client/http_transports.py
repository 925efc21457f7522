"""Sends requests over HTTP."""

import io
import ssl

import orjson
import urllib3

from nightgate_client.errors import CallError
from nightgate_client.messages import Reply, Request
from nightgate_client.settings import Settings, Tls

_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    413: "RESOURCE_EXHAUSTED",
    415: "INVALID_ARGUMENT",
    422: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_KEPT_CONNECTIONS = 64


class HttpTransport:
    """Sends encoded requests on a pool of HTTP connections, and waits for each reply."""

    def __init__(self, settings: Settings) -> None:
        self._url, self._prefix = settings.url, settings.address.path.rstrip("/")
        self._headers = settings.headers
        self._pool = urllib3.connection_from_url(
            settings.url,
            maxsize=_KEPT_CONNECTIONS,
            retries=False,
            **({"ssl_context": _tls(settings)} if settings.is_secure else {}),
        )

    def send(self, request: Request, seconds: float) -> Reply | CallError:
        try:
            response = self._pool.urlopen(
                "POST" if request.body else "GET",
                self._prefix + request.path,
                request.body or None,
                {"content-type": request.content_type} | self._headers,
                redirect=False,
                timeout=urllib3.Timeout(total=seconds),
            )
        except urllib3.exceptions.HTTPError as error:
            is_refused = isinstance(error, urllib3.exceptions.NewConnectionError)
            is_late = isinstance(error, urllib3.exceptions.TimeoutError) and not is_refused
            return _unanswered(self._url, error, is_late=is_late)
        return _outcome(response.status, response.data, response.headers.get("X-Model-Version", ""))

    def close(self) -> None:
        self._pool.close()


class AsyncHttpTransport:
    """Sends encoded requests on a pool of HTTP connections, for asyncio."""

    def __init__(self, settings: Settings) -> None:
        import aiohttp  # It would double the time that a blocking program takes to import us.

        self._url, self._timeout = settings.url.rstrip("/"), aiohttp.ClientTimeout
        self._failures = (aiohttp.ClientError, TimeoutError)
        connector = aiohttp.TCPConnector(ssl=_tls(settings) if settings.is_secure else True)
        self._session = aiohttp.ClientSession(connector=connector, headers=settings.headers)

    async def send(self, request: Request, seconds: float) -> Reply | CallError:
        # aiohttp warns of a large body unless it is a stream.
        content = io.BytesIO(request.body) if len(request.body) > 1 << 20 else request.body
        try:
            async with self._session.request(
                "POST" if request.body else "GET",
                self._url + request.path,
                data=content or None,
                headers={"content-type": request.content_type},
                allow_redirects=False,
                timeout=self._timeout(seconds),
            ) as response:
                body = await response.read()
        except self._failures as error:
            return _unanswered(self._url, error, is_late=isinstance(error, TimeoutError))
        return _outcome(response.status, body, response.headers.get("X-Model-Version", ""))

    async def close(self) -> None:
        await self._session.close()


def _tls(settings: Settings) -> ssl.SSLContext:
    files = settings.tls or Tls()
    context = ssl.create_default_context(cafile=files.ca)
    if files.certificate:
        context.load_cert_chain(files.certificate, files.key)
    return context


def _outcome(status: int, body: bytes, version: str) -> Reply | CallError:
    if status == 200:
        return Reply(body, version)
    try:
        message = str(orjson.loads(body)["error"])
    except (ValueError, TypeError, KeyError):  # A proxy answered.
        message = f"HTTP {status}: {body[:200].decode(errors='replace')}"
    return CallError(_CODES.get(status, "UNKNOWN"), message)


def _unanswered(url: str, error: Exception, *, is_late: bool) -> CallError:
    if is_late:
        return CallError("DEADLINE_EXCEEDED", f"{url} did not answer in time.")
    return CallError("UNAVAILABLE", f"No HTTP answer from {url}: {error}")
