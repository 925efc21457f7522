"""Where the server is, and how to call it."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict
from urllib.parse import SplitResult, urlsplit

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """The paths of PEM files for a secure connection.

    Without `ca`, the server's certificate must be from a public authority.
    """

    ca: FilePath | None = None
    certificate: FilePath | None = None  # With `key`, for a server that asks for one.
    key: FilePath | None = None


class Options(TypedDict, total=False):
    """The keyword arguments of a client. `Settings` has their defaults."""

    token: str | None
    tls: Tls | None
    timeout_seconds: float
    retries: int
    max_rows: int | None
    max_request_bytes: int


@dataclass(frozen=True)
class Settings:
    """A client's address and options, with their defaults. They are checked when it is made."""

    url: str
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    timeout_seconds: float = 30  # For a whole call, with its parts and its retries.
    retries: int = 6  # About five seconds of pauses, which outlasts a restart of the server.
    max_rows: int | None = 10_000  # In one request. Larger ones are no faster for each row.
    max_request_bytes: int = 64 << 20  # The server's own default.

    def __post_init__(self) -> None:
        address = self.address
        if address.scheme not in ("http", "https", "grpc", "grpcs") or not address.hostname:
            raise ValueError(
                f"url must start with http://, https://, grpc:// or grpcs://, and is {self.url!r}."
            )
        if address.username or address.query or (self.is_grpc and address.path.strip("/")):
            raise ValueError("url takes a host and a port, such as grpc://localhost:8500.")
        if self.tls and not self.is_secure:
            raise ValueError(f"tls needs https:// or grpcs://, and url is {self.url!r}.")
        if self.tls and bool(self.tls.certificate) != bool(self.tls.key):
            raise ValueError("tls needs both a certificate and its key, or neither.")
        token = (self.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("token must be one line of ASCII.")
        if self.retries < 0:
            raise ValueError(f"retries cannot be negative, and is {self.retries}.")
        for name in ("timeout_seconds", "max_rows", "max_request_bytes"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be above zero, and is {value}.")

    @cached_property
    def address(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def is_grpc(self) -> bool:
        return self.address.scheme.startswith("grpc")

    @property
    def is_secure(self) -> bool:
        return self.address.scheme.endswith("s")

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token.strip()}"} if self.token else {}
