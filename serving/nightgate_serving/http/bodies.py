"""Undoes the chunking and compression of a request's body, within the size limit."""

import gzip
import io
import zlib

import httptools

from nightgate_core.errors import invalid
from nightgate_serving.statuses import too_large


class ChunkedBody:
    """Collects a chunked body as it arrives."""

    def __init__(self, max_bytes: int) -> None:
        self.content = bytearray()
        self.is_complete = False
        self._max_bytes, self._received = max_bytes, 0
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")

    def take_from(self, buffer: bytearray) -> None:
        """Leaves in `buffer` whatever follows the body."""
        start = 0
        while start < len(buffer) and not self.is_complete:
            # The parser does not say where it stopped, so it is fed up to each place where the
            # body could end: an empty line, which may have begun in the previous packet.
            end = start + 1 if start < 2 else buffer.find(b"\n\r\n", start - 2) + 3
            end = end if end > start else len(buffer)
            try:
                self._parser.feed_data(buffer[start:end])
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise invalid(f"The chunked body is malformed: {error}.") from error
            start = end
        del buffer[:start]
        self._received += start
        # Framing counts for a little too, or extensions and trailers could go on for ever.
        if (size := max(len(self.content), self._received // 8)) > self._max_bytes:
            raise too_large("The body", size, self._max_bytes, "--max-request-bytes")

    def on_body(self, part: bytes) -> None:
        self.content += part

    def on_message_complete(self) -> None:
        self.is_complete = True


def decompress(body: bytes, compression: str, max_bytes: int) -> bytes:
    try:
        if compression == "gzip":
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
                content = file.read(max_bytes + 1)
        else:
            content = (stream := zlib.decompressobj()).decompress(body, max_bytes + 1)
            if len(content) <= max_bytes and not stream.eof:
                raise EOFError("it is cut short")
    except (OSError, EOFError, zlib.error) as error:
        raise invalid(f"The body is not valid {compression}: {error}.") from error
    if len(content) > max_bytes:
        raise too_large("The unpacked body", len(content), max_bytes, "--max-request-bytes")
    return content
