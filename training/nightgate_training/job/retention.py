"""Removes old versions when asked to, and what dead runs left behind."""

import contextlib
import itertools
import shutil
import time
from pathlib import Path

from nightgate_core.versions.decisions import current_pin
from nightgate_core.versions.store import Store

# No server has judged tonight's version yet. If they refuse it, the two before it are the live one
# and its rollback target.
MIN_KEPT = 3
_ABANDONED_SECONDS = 24 * 3600  # `nightgate publish` stages in the same place, with no lock.


def remove_abandoned_exports(store: Store) -> None:
    for staged in store.private.glob("attempts/*/export"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - staged.parent.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(staged, ignore_errors=True)
    shutil.rmtree(store.private / "trash", ignore_errors=True)


def remove_old_versions(store: Store, keep: int, logs: Path) -> list[int]:
    """Returns the numbers of the published versions that were removed."""
    needed = _needed(store, keep)
    # Any other recent version may still be arriving, or await a person's decision.
    cutoff = min(sorted(needed, reverse=True)[: max(keep, MIN_KEPT)], default=0)
    old = {n: path for n, path in store.versions().items() if n not in needed and n < cutoff}
    trash = store.private / "trash"
    trash.mkdir(exist_ok=True)
    for number, path in old.items():
        path.rename(trash / str(number))  # A server must never see half of a version.
    for folder in (*list(store.refused_exports().values())[keep:], trash):
        shutil.rmtree(folder, ignore_errors=True)
    for folder in sorted(logs.glob("*"), reverse=True)[keep:]:
        shutil.rmtree(folder, ignore_errors=True)
    return sorted(old)


def _needed(store: Store, keep: int) -> set[int]:
    """The newest sound versions, and any that a server may be serving or fall back to."""
    servable = list(store.servable())
    pin = current_pin(store.decisions.read())
    newest = sorted((version.number for version in servable), reverse=True)
    needed = set(newest[: max(keep, MIN_KEPT)])
    # A server that has been down or behind still has the last that it accepted.
    accepted = (n for n in newest if store.decision_on(n, store.versions()[n]))
    needed.update(itertools.islice(accepted, 2))
    if pin:
        needed.update([pin.version, *[n for n in newest if n < pin.version][:1]])
    # The gate compares later nights with the best so far.
    best = {version.manifest.best for version in servable[:1] if version.manifest}
    return needed | {v.number for v in servable if v.manifest and v.manifest.digest in best}
