"""Names come from users' files, and must not start a line or drive a terminal."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
