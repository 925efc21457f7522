"""Loads ops that TensorFlow's wheel lacks: TF Text's, and any library that a user names."""

import functools
import importlib.util
import os
import re
from pathlib import Path

from nightgate_core.errors import StatusError
from nightgate_core.runtime.libtensorflow import api, raise_for, share_symbols

_MISSING_OP = re.compile(r"Op type not registered '([^']+)'")


@functools.cache
def load_library(path: Path) -> None:
    tf = api()
    share_symbols()
    status = tf.NewStatus()
    try:
        tf.LoadLibrary(os.fsencode(path), status)
        raise_for(status)
    except StatusError as error:
        message = f"The op library {path} does not load. Was it built for this TensorFlow? {error}"
        raise StatusError(error.code, message) from error
    finally:
        tf.DeleteStatus(status)


def load_text_ops() -> bool:
    """Loads TF Text's libraries without importing it. False if it is not installed."""
    package = importlib.util.find_spec("tensorflow_text")
    if package is None or package.origin is None:
        return False
    for path in sorted(Path(package.origin).parent.glob("python/*/_*.so")):
        load_library(path)
    return True


def missing_op(error: StatusError) -> str | None:
    found = _MISSING_OP.search(error.message)
    return found[1] if found else None


def explain_missing(error: StatusError, op: str) -> StatusError:
    return StatusError(
        error.code,
        f"It needs the custom op {op!r}, which stock TensorFlow does not have. For TF Text's ops, "
        "install nightgate[text]. For others, give `nightgate serve` an --op-library.",
    )
