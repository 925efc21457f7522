"""`assets.extra/nightgate.json`: what a version is, and the evidence that it was published on."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from nightgate_core.data.schema import Schema
from nightgate_core.errors import Code, StatusError
from nightgate_core.files import Checksum, checksum, files_under
from nightgate_core.statistics.summaries import Distribution, Summary, Variation
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.formats import decode_stored
from nightgate_core.versions.verdict import Verdict

FORMAT = 1
MANIFEST_FILE = "assets.extra/nightgate.json"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


class LabelSize(Struct, frozen=True):
    """The typical size of a label of numbers, from quantiles of the values other than zero."""

    rows: int  # The number of values that this rests on.
    median: float
    spread: float  # Scaled so that it is the standard deviation if the label is normal.


class TableFacts(Struct, frozen=True):
    """Facts about the whole training table, which the next night's table is compared with."""

    rows: int
    label_means: tuple[float, ...] = ()  # The share of each class, or the mean of each label.
    label_spreads: tuple[float, ...] = ()  # Regression only: standard deviations.
    is_held_out: bool = False  # Of another trainer's table, only these rows are known.
    label_sizes: tuple[LabelSize, ...] = ()  # Regression only.
    unfinished_rows: int = 0  # Rows besides `rows` that were left out by `--label-delay`.
    # The inputs that explain much of the label by themselves, each with the share that it explains.
    # None if that was not measured.
    revealing_columns: dict[str, float] | None = None


class SplitFacts(Struct, frozen=True):
    """How our trainer chose the held-out rows."""

    number: int  # Versions with the same number held out the same rows.
    groups: tuple[str, ...] = ()  # The columns whose rows were kept together.


class Sources(Struct, frozen=True):
    """The files and the times that a version learned from."""

    files: tuple[str, ...]  # Only the last ones, if there were very many.
    file_count: int
    time_column: str | None = None
    first: str | None = None  # An ISO 8601 date, or a number, as the time column has it.
    last: str | None = None
    last_time: float | None = None  # `last` as a number. A date is in seconds from 1970.


class Probes(Struct, frozen=True):
    """Made-up rows, by column, and the numeric outputs that they must give. Null is NaN."""

    inputs: dict[str, list[Any]]
    outputs: dict[str, list[Any]]


class Manifest(Struct, frozen=True, kw_only=True):
    """The record that is published inside a version. A new field needs a default, for old ones."""

    format: int = FORMAT
    created: float
    # Whether `nightgate train` made it. Only `runtime.kind` reads this.
    native: bool
    checksums: dict[str, Checksum]
    schema: Schema
    table: TableFacts
    training: dict[str, Any]  # The trainer's own record: settings, data fingerprint, split.
    metrics: dict[str, float | None]
    verdict: Verdict
    outputs: dict[str, Summary]
    input_distributions: dict[str, Distribution]
    output_distributions: dict[str, Distribution]
    probes: Probes
    # By column: the categories that spell a number in their own way, such as 7 as "007". Only
    # exports from 0.1.0 have these, because later graphs match such spellings themselves.
    spellings: dict[str, dict[str, str]] = {}
    # Digests of the earlier versions that labels showed this one to match or beat, newest first.
    matches: tuple[str, ...] = ()
    # The digest of an earlier version that was better still, which later nights must also match.
    best: str | None = None
    # How much the training table's columns, and the outputs for them, differ from day to day.
    input_variations: dict[str, Variation] = {}
    output_variations: dict[str, Variation] = {}
    split: SplitFacts | None = None
    sources: Sources | None = None
    # If `metrics` come from a backtest, these are the version's own on its held-out rows.
    held_out_metrics: dict[str, float | None] = {}
    # The columns that move the predictions most, first. Their shares add up to 1.
    importance: dict[str, float] = {}

    @property
    def digest(self) -> str:
        return digest_of(self.checksums)


def read_manifest(version: Path) -> Manifest | None:
    try:
        content = (version / MANIFEST_FILE).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return decode_manifest(content)


def decode_manifest(content: bytes) -> Manifest:
    try:
        return decode_stored(content, Manifest, MANIFEST_FILE, newest_format=FORMAT)
    except msgspec.DecodeError as error:
        raise StatusError(Code.DATA_LOSS, f"{MANIFEST_FILE} is damaged: {error}.") from error


def write_manifest(version: Path, manifest: Manifest) -> None:
    (version / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest) + b"\n")


def checksums_of(version: Path) -> dict[str, Checksum]:
    files = files_under(version)
    return {
        name: checksum(path, note_progress) for name, path in files.items() if name != MANIFEST_FILE
    }


def digest_of(checksums: Mapping[str, Checksum]) -> str:
    listing = "".join(f"{entry.sha256} {name}\n" for name, entry in sorted(checksums.items()))
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()[:16]


def content_digest(version: Path) -> str:
    """Identifies what a version holds, so that a decision does not outlive its subject."""
    manifest = read_manifest(version)
    return manifest.digest if manifest else digest_of(checksums_of(version))
