"""The one place where a failure becomes a status, so that the two protocols cannot disagree."""

from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.failures import without_internals
from nightgate_serving.telemetry import logs

_HTTP = {
    Code.INVALID_ARGUMENT: 400,
    Code.FAILED_PRECONDITION: 400,
    Code.OUT_OF_RANGE: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.ABORTED: 409,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.CANCELLED: 499,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
# gRPC sends it in a header, where a byte may take three, and clients allow 8 KiB for all headers.
_MAX_MESSAGE_BYTES = 2000
_MAX_READ_CHARACTERS = 20_000  # Enough to reach the end of TensorFlow's longer messages.


class HttpError(StatusError):
    """A failure for which HTTP has a more exact status than its code maps to."""

    def __init__(self, status: int, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.status = status


def too_large(what: str, size: int, limit: int, flag: str) -> HttpError:
    message = f"{what} is {size:,} bytes or more, and the limit is {limit:,}. See {flag}."
    return HttpError(413, Code.RESOURCE_EXHAUSTED, message)


def http_status(error: StatusError) -> int:
    return error.status if isinstance(error, HttpError) else _HTTP.get(error.code, 500)


def message_of(error: StatusError) -> str:
    text = without_internals(error.message[:_MAX_READ_CHARACTERS]).encode(errors="replace")
    return text[:_MAX_MESSAGE_BYTES].decode(errors="ignore")


def kept_status(error: BaseException) -> StatusError:
    """Like `as_status`, without the frames, which would keep a request's body in memory."""
    status = as_status(error).with_traceback(None)
    status.__cause__ = status.__context__ = None
    return status


def as_status(error: BaseException) -> StatusError:
    if isinstance(error, StatusError):
        return error
    if isinstance(error, MemoryError):
        return StatusError(Code.RESOURCE_EXHAUSTED, "The server ran out of memory.")
    logs.bug("Unexpected failure.", error)
    return StatusError(Code.INTERNAL, "The server failed unexpectedly. Its log has the details.")
