"""One line for each event on stderr: JSON for collectors, or text for a terminal."""

import logging
import sys
import time

import orjson

from nightgate_core.printable import printable

_logger = logging.getLogger("nightgate")


class _Lines(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().encode(errors="replace").decode()
        fields = dict(getattr(record, "fields", {}))
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
            line = {"time": f"{moment}.{int(record.msecs):03}Z", "level": record.levelname.lower()}
            line |= {"message": message, **fields} | ({"trace": trace} if trace else {})
            return orjson.dumps(line, default=str).decode()
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return f"{clock} {level}{printable(message)}\n{trace}".rstrip()


def configure(*, as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(as_json=as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gunicorn.error").handlers = [handler]
    _logger.setLevel(logging.INFO)


def info(message: str, **fields: object) -> None:
    _logger.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields})


def bug(message: str, error: BaseException) -> None:
    _logger.error(message, exc_info=error)
