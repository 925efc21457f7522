"""Removes a model's old versions, and spares any that a server or the gate may still need."""

import itertools

from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.store import VersionStore

# No server has judged tonight's version yet. If they refuse it, the two before it are the live one
# and its rollback target.
MIN_KEPT = 3


def remove_old_versions(store: VersionStore, keep: int) -> list[int]:
    """Keeps the newest `keep` sound versions. Returns the published ones that were removed."""
    current = CurrentVersions(store)
    sound = list(current.sound_versions())
    newest = [stored.number for stored in sound[: max(keep, MIN_KEPT)]]
    # Any other recent version may still be arriving, or await a person's decision.
    cutoff = min(newest, default=0)
    live = current.live_after()
    needed = {live, *_in_use(current)}

    # A server that has left no record, such as one on a read-only mount, may be behind.
    decisions = current.scan.decisions
    accepted = (s.number for s in sound if decisions.standing(s.number, s.digest))
    needed.update(itertools.islice(accepted, 2))
    if pin := decisions.pin:
        needed.update([pin.version, *[s.number for s in sound if s.number < pin.version][:1]])
    # The gate compares later nights with the best version so far.
    if live is not None and (best := current.describe(live).best):
        needed.update(stored.number for stored in sound if stored.digest == best)

    old = sorted(n for n in current.scan.versions if n < cutoff and n not in needed)
    # Another trainer may have published under a refused export's number, which now means its own.
    refused = [n for n in store.refused_exports()[keep:] if n not in current.scan.versions]
    store.remove([*old, *refused])
    return old


def _in_use(current: CurrentVersions) -> set[int]:
    """What running servers have loaded, and what any server's config names, in case it restarts."""
    loaded = {number for record in current.running for number in record.loaded}
    return loaded.union(*(record.selection.named for record in current.servers))
