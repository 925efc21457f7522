"""Finds the rows of tonight's table that came after an earlier version was trained.

A time column tells which they are. Without one, each version keeps a sample of its table's hashed
keys: all those below a limit. A key below that limit that is not in the sample is new.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from nightgate_core.data.tensors import Array
from nightgate_core.errors import NightgateError
from nightgate_core.versions.current import LocalVersion
from nightgate_core.versions.formats import decode_stored
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import max_held_out_rows

KEYS_FILE = "assets.extra/nightgate_keys.json"
FORMAT = 1
_SAMPLED_KEYS = 50_000  # If a night adds 1% to a large table, 500 of its rows are then found.
_MAX_ROWS = 20_000  # Enough to give a loss to within about 1%.
_MIN_DISTINCT_SHARE = 0.9  # Where more rows are alike than this allows, a key names no one row.
_KEY = np.dtype("<u4")


class KeySample(Struct, frozen=True, kw_only=True):
    """Every key of a table up to `limit`, as sorted 32-bit hashes."""

    format: int = FORMAT
    columns: tuple[str, ...]
    limit: int
    keys: bytes

    def save(self, export: Path) -> None:
        (export / KEYS_FILE).parent.mkdir(exist_ok=True)
        (export / KEYS_FILE).write_bytes(msgspec.json.encode(self) + b"\n")


def sample_keys(scan: Scan) -> KeySample | None:
    """None if time tells the rows apart, or if their keys do not."""
    if scan.roles.time:
        return None
    limit = int(min(_SAMPLED_KEYS / scan.rows, 1) * np.iinfo(_KEY).max)
    keys = np.concatenate([(k := _keys(records))[k <= limit] for _, records in scan.chunks()])
    distinct = np.unique(keys)
    if not scan.roles.is_grouped and len(distinct) < _MIN_DISTINCT_SHARE * len(keys):
        return None
    return KeySample(columns=scan.roles.keys, limit=limit, keys=distinct.tobytes())


def records_after(scan: Scan, version: LocalVersion, split_number: int) -> Array:
    """In time order, and sampled if they are many. Empty if it cannot be told which they are."""
    if not (is_later := _test_for(scan, version, split_number)):
        return np.empty(0, scan.record)
    count = sum(int(is_later(records).sum()) for _, records in scan.chunks())
    share = min(_MAX_ROWS, max_held_out_rows(scan)) / max(count, 1)
    random = np.random.default_rng(0)
    later = np.concatenate(
        [r[is_later(r) & (random.random(len(r)) < share)] for _, r in scan.chunks()]
    )
    return later[np.argsort(later["time"], kind="stable")]


def _test_for(
    scan: Scan, version: LocalVersion, split_number: int
) -> Callable[[Array], Array] | None:
    manifest, time = version.manifest, scan.roles.time
    if not manifest or manifest.schema.labels != tuple(c.name for c in scan.roles.labels):
        return None
    sources = manifest.sources
    if time and sources and sources.time_column == time.name and sources.last_time is not None:
        return lambda records: np.asarray(records["time"] > sources.last_time)
    sample = _read_sample(version.path)
    # After a key's values have changed, as a new split shows, old rows would pass for new.
    has_same_split = not manifest.split or manifest.split.number == split_number
    if not (sample and sample.columns == scan.roles.keys and has_same_split):
        return None
    known = np.frombuffer(sample.keys, _KEY)
    return lambda records: np.asarray(((k := _keys(records)) <= sample.limit) & ~np.isin(k, known))


def _read_sample(export: Path) -> KeySample | None:
    with contextlib.suppress(OSError, NightgateError, msgspec.DecodeError):
        content = (export / KEYS_FILE).read_bytes()
        return decode_stored(content, KeySample, KEYS_FILE, newest_format=FORMAT)
    return None


def _keys(records: Array) -> Array:
    return records["key"].astype(_KEY)
