"""Who may call."""

import base64
import binascii
import hmac

from nightgate_core.errors import Code, StatusError


def is_authorised(token: str | None, authorization: bytes) -> bool:
    """The token comes as a bearer token or, from a browser, as the password of any user."""
    if token is None:
        return True
    scheme, _, given = authorization.strip().partition(b" ")
    if scheme.lower() == b"basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except binascii.Error:
            return False
    elif scheme.lower() != b"bearer":
        return False
    return hmac.compare_digest(given.strip(), token.encode())


def unauthenticated() -> StatusError:
    return StatusError(
        Code.UNAUTHENTICATED, "Send the server's token: Authorization: Bearer TOKEN."
    )
