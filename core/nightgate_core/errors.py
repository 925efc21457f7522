"""Failures that a user can act on. They are shown as a message, never as a traceback."""

import enum

EXIT_REFUSED = 3


class NightgateError(Exception):
    """The work failed although the request for it was sound."""

    exit_code = 1


class InputError(NightgateError):
    """A flag, setting or file is wrong. The message names it and says what to do."""

    exit_code = 2


class Code(enum.IntEnum):
    """The status codes that TensorFlow and gRPC share."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class StatusError(NightgateError):
    """A call to a model or to the server failed with a status code."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def invalid(message: str) -> StatusError:
    return StatusError(Code.INVALID_ARGUMENT, message)
