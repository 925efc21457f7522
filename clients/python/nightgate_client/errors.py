"""The exception that every failed call raises."""


class CallError(Exception):
    """A call failed. `code` is a gRPC status name, such as "NOT_FOUND", on either protocol."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid(message: str) -> CallError:
    return CallError("INVALID_ARGUMENT", message)
