"""A table's labels: the schema that they imply, facts about them, and a cap on freak values."""

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_core.gate.data import label_sizes
from nightgate_core.versions.manifest import TableFacts
from nightgate_training.features.encoding import Scaling
from nightgate_training.preparation.categories import choose_classes
from nightgate_training.preparation.scan import UNFINISHED, Scan
from nightgate_training.progress import counted, say

_MIN_ROWS_FOR_CAP = 200  # In fewer rows, nothing shows where the tail should end.
# The cap is this many times as far from the median as the last thousandth of the labels begins.
# That spares a heavy tail: a lognormal label with a deviation of 2 loses about 2% of its mean.
_CAP_DISTANCE = 4


class Labels:
    """Reads the labels of a scan's records, and holds what is known about all of them.

    With squared error, one freak label can outweigh the whole table. So labels are learned up to a
    cap, which is far beyond all but a few of them. The gate still scores the true labels.
    """

    def __init__(self, scan: Scan, sample: Array, incumbent: Schema | None) -> None:
        self._scan = scan
        roles, names = scan.roles, tuple(column.name for column in scan.roles.labels)
        classes: tuple[str, ...] = ()
        if roles.is_classification:
            known = incumbent.classes if incumbent and incumbent.labels == names else ()
            classes, self._class_of_code = choose_classes(
                names[0], scan.codes[names[0]].names, known
            )
            if known and (new := classes[len(known) :]):
                say(f"The classes differ from the incumbent's. New: {', '.join(map(repr, new))}.")
        self.schema = Schema(
            roles.inputs, "classification" if classes else "regression", names, classes
        )
        self.scalings: tuple[Scaling, ...] = ()
        unfinished = scan.dropped[UNFINISHED]
        if classes:
            self.facts = TableFacts(scan.rows, self._class_shares(), unfinished_rows=unfinished)
            return
        self._floors, self._caps = np.array([_limits(each) for each in sample["labels"].T]).T
        self.scalings = self._scalings(sample["labels"][0].astype(np.float64))
        self.facts = TableFacts(
            scan.rows,
            tuple(scaling.centre for scaling in self.scalings),
            tuple(scaling.spread for scaling in self.scalings),
            label_sizes=label_sizes(sample["labels"]),
            unfinished_rows=unfinished,
        )

    def true(self, records: Array) -> Array:
        """A class index for each row, or numbers as [rows, labels]."""
        if self.schema.classes:
            return self._class_of_code[records["labels"][:, 0].astype(np.int64)]
        return records["labels"].astype(np.float64)

    def first(self, records: Array) -> Array:
        """One number for each row: its class index, or its first label."""
        return self.true(records).reshape(len(records), -1)[:, 0]

    def targets(self, records: Array) -> Array:
        """What a network learns, as [rows, labels]: a class index, or numbers within the caps."""
        if self.schema.classes:
            return self.true(records)[:, None]
        return np.asarray(records["labels"].clip(self._floors, self._caps))

    def _class_shares(self) -> tuple[float, ...]:
        sums = np.zeros(len(self.schema.classes))
        for _, records in self._scan.chunks():
            sums += np.bincount(self.true(records), records["weight"], len(sums))
        return tuple((sums / sums.sum()).tolist())

    def _scalings(self, origin: Array) -> tuple[Scaling, ...]:
        """Squares are summed about `origin`, a typical label, which keeps their precision."""
        origin = origin.clip(self._floors, self._caps)
        sums, squares, capped = np.zeros((3, len(origin)))
        lows, highs, total = np.full(len(origin), np.inf), np.full(len(origin), -np.inf), 0.0
        for _, records in self._scan.chunks():
            labels, weights = self.targets(records), records["weight"].astype(np.float64)
            total += weights.sum()
            sums += weights @ (labels - origin)
            squares += weights @ np.square(labels - origin)
            capped += (labels != records["labels"]).sum(axis=0)
            lows, highs = (
                np.minimum(lows, labels.min(axis=0)),
                np.maximum(highs, labels.max(axis=0)),
            )
        for name, low, high, count in zip(self.schema.labels, lows, highs, capped, strict=True):
            if low == high:
                raise InputError(f"Every row has the same {name!r}, {low:g}: nothing to learn.")
            if count:
                say(
                    f"{name!r} is far beyond the rest in {counted(int(count), 'row')}, so it is "
                    f"learned as if it were within {low:.4g} to {high:.4g}."
                )
        means = sums / total
        spreads = np.sqrt(np.maximum(squares / total - means**2, 0))
        columns = (lows, highs, means + origin, spreads)
        return tuple(map(Scaling, *(column.tolist() for column in columns)))


def _limits(labels: Array) -> tuple[float, float]:
    """The floor and the cap. Zeros are set aside, as most claims or purchases may be zero."""
    values = np.sort(labels[labels != 0]).astype(np.float64)
    if len(values) < _MIN_ROWS_FOR_CAP:
        return -np.inf, np.inf
    tail, median = max(len(values) // 1000, 3), values[len(values) // 2]
    reach = _CAP_DISTANCE * max(values[-1 - tail] - median, median - values[tail])
    if not reach:
        return -np.inf, np.inf
    low, high = median - reach, median + reach
    has_many_zeros = len(labels) - len(values) > tail
    return (min(low, 0), max(high, 0)) if has_many_zeros else (low, high)
