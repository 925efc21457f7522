"""What one night's job leaves in its manifest for the next, and what the next reads from it."""

import contextlib
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from nightgate_core.data.schema import Schema
from nightgate_core.versions.manifest import Manifest, Sources
from nightgate_training.features.encoding import Features


class ValueCounts(Struct, frozen=True, array_like=True):
    """How many of a column's cells hash to each bucket. No value can be read back from this."""

    all_rows: tuple[int, ...]
    held_out: tuple[int, ...]


class Inheritance(Struct, frozen=True):
    """The choices that a retrain repeats, so that it holds out the same rows as the incumbent."""

    key_columns: tuple[str, ...] = ()
    gate_share: float = 1.0  # Zero if the incumbent learned every row.
    left_out: tuple[str, ...] = ()  # Columns that only name or number the rows.
    group_columns: tuple[str, ...] = ()
    value_counts: dict[str, ValueCounts] = {}


@dataclass(frozen=True)
class Incumbent:
    """What preparation needs to know about the incumbent. The defaults stand for a first night."""

    schema: Schema | None = None
    inheritance: Inheritance = field(default_factory=Inheritance)
    split_number: int = 0
    sources: Sources | None = None
    features: Features | None = None  # Only for a warm start, whose weights assume its units.

    @staticmethod
    def of(manifest: Manifest, features: Features | None) -> "Incumbent":
        inheritance = Inheritance()
        with contextlib.suppress(msgspec.ValidationError):
            inheritance = msgspec.convert(manifest.training.get("inheritance"), Inheritance)
        if not manifest.split and manifest.training.get("settings", {}).get("time_column"):
            # Release 0.1 held out only the latest rows of such a table, and learned the others.
            inheritance = msgspec.structs.replace(inheritance, gate_share=0.0)
        number = manifest.split.number if manifest.split else 0
        return Incumbent(manifest.schema, inheritance, number, manifest.sources, features)
