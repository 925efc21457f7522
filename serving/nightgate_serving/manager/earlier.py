"""The history from before this server started, which only the model's directory remembers."""

import contextlib
import itertools
from pathlib import Path

from nightgate_core.versions.history import standing_of
from nightgate_core.versions.store import Store
from nightgate_serving.ipc.report import LISTED_VERSIONS, VersionReport


def earlier_versions(
    store: Store, versions: dict[int, Path], known: dict[int, VersionReport]
) -> dict[int, VersionReport]:
    """It blocks. The newest is left out, because the server has the last word on that one."""
    found = {}
    for number, path in itertools.islice(versions.items(), 1, LISTED_VERSIONS):
        if number in known and known[number].verdict not in ("waiting", "failed"):
            found[number] = known[number]
            continue
        with contextlib.suppress(OSError):  # Retention may remove it meanwhile.
            past = standing_of(store, number, path, published=True)
            found[number] = VersionReport(
                number, "END", past.verdict, past.reason, past.findings, past.metrics, past.created
            )
    return found
