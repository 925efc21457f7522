"""The one way in which a call fails."""


class CallError(Exception):
    """`code` is the name of a gRPC status, such as "NOT_FOUND", whichever protocol was used."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid(message: str) -> CallError:
    return CallError("INVALID_ARGUMENT", message)
