"""Reads the tokens and the TLS files, at start-up and again whenever they may have changed."""

import os
import ssl

from nightgate_core.errors import InputError
from nightgate_serving.config.settings import Secrets, Settings, Tls
from nightgate_serving.config.upstream_files import read_ssl, read_text


def read_secrets(settings: Settings) -> Secrets:
    tls = read_ssl(settings.ssl_config_file) if settings.ssl_config_file else None
    if files := settings.http_tls_files:
        certificate, key, client_ca = (read_text(file).encode() if file else b"" for file in files)
        tls = Tls(certificate, key, client_ca or None)
    return Secrets(_read_tokens(settings), tls)


def _read_tokens(settings: Settings) -> tuple[bytes, ...]:
    """One on each line, so that an old and a new token can overlap while callers switch."""
    file = settings.token_file
    if (text := read_text(file) if file else os.environ.get("NIGHTGATE_TOKEN")) is None:
        return ()
    tokens = [line.strip() for line in text.splitlines() if line.strip()]
    if not tokens or not all(token.isascii() and token.isprintable() for token in tokens):
        raise InputError(f"{file or 'NIGHTGATE_TOKEN'} must hold a token: one line of ASCII.")
    return tuple(token.encode() for token in tokens)


def ssl_context(settings: Settings) -> ssl.SSLContext | None:
    """For the HTTP port. Making it also proves that the key and the certificate belong together."""
    if not settings.http_tls_files:
        return None
    certificate, key, client_ca = settings.http_tls_files
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise InputError(
            f"Cannot use the TLS files ({getattr(error, 'reason', None) or error}). They must be "
            "PEM, and the key must be the certificate's own and have no password."
        ) from error
    return context
