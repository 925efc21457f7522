"""Who may call: the bearer tokens and the TLS certificate, which follow their files."""

import asyncio
import base64
import binascii
import hmac
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from nightgate_core.errors import Code, InputError, StatusError
from nightgate_serving.config.secrets import read_secrets, ssl_context
from nightgate_serving.config.settings import Secrets, Settings
from nightgate_serving.telemetry import logs

_POLL_SECONDS = 2.0


class Access:
    """A worker's current secrets. Listeners in `on_change` are called after each rotation."""

    def __init__(self, settings: Settings, context: ssl.SSLContext | None) -> None:
        self.secrets, self.ssl_context = settings.secrets, context
        self.on_change: list[Callable[[], None]] = []
        self._settings, self._complaint = settings, ""
        self._thread = ThreadPoolExecutor(1)  # The files may be on a mount that hangs.

    def allows(self, authorization: bytes) -> bool:
        """A token comes as a bearer token or, from a browser, as the password of any user."""
        if not self.secrets.tokens:
            return True
        scheme, _, given = authorization.strip().partition(b" ")
        if scheme.lower() == b"basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except binascii.Error:
                return False
        elif scheme.lower() != b"bearer":
            return False
        return any(hmac.compare_digest(given.strip(), token) for token in self.secrets.tokens)

    async def follow_files(self) -> None:
        """Runs for ever. A file that is missing or half written leaves the old secrets in force."""
        settings = self._settings
        while settings.token_file or settings.http_tls_files or settings.ssl_config_file:
            try:
                found = await asyncio.wrap_future(self._thread.submit(self._read))
            except InputError as error:
                if str(error) != self._complaint:
                    logs.warning(f"{error} The earlier one stays in use.", event="rotation_failed")
                self._complaint = str(error)
            else:
                self._complaint = ""
                if found[0] != self.secrets:
                    self.secrets, self.ssl_context = found
                    logs.info("Took up a changed token or certificate.", event="rotated")
                    for listener in self.on_change:
                        listener()
            await asyncio.sleep(_POLL_SECONDS)

    def _read(self) -> tuple[Secrets, ssl.SSLContext | None]:
        secrets = read_secrets(self._settings)
        is_same = secrets.tls == self.secrets.tls
        return secrets, self.ssl_context if is_same else ssl_context(self._settings)


def unauthenticated() -> StatusError:
    return StatusError(
        Code.UNAUTHENTICATED, "Send the server's token: Authorization: Bearer TOKEN."
    )
