"""Reads a table, learns its features from the training rows, and spools every row encoded."""

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_core.publishing.assessment import Evidence
from nightgate_core.versions.manifest import TableFacts
from nightgate_training.config.settings import Learning, seconds_in
from nightgate_training.features.dates import MIN_SPAN_DAYS, calendar_features
from nightgate_training.features.encoding import Features, Scaling, Vocabulary, columns_of
from nightgate_training.preparation.categories import SYNONYMS, Codes, choose_classes, common_codes
from nightgate_training.preparation.leaks import leak_notes
from nightgate_training.preparation.roles import InheritedColumns, Roles, assign_roles
from nightgate_training.preparation.scaling import fit_scaling
from nightgate_training.preparation.scan import Scan, times
from nightgate_training.preparation.split import Split, plan_evaluation, plan_split
from nightgate_training.preparation.spool import Spool, write_rows
from nightgate_training.progress import counted, say
from nightgate_training.tables import MISSING_SPELLINGS, Table

SAMPLE_ROWS, SAMPLE_BYTES = 100_000, 64 << 20
MAX_IDS = 2**24  # An id is stored as a float32, which holds whole numbers up to here.
_MAX_LISTED = 30


@dataclass(frozen=True)
class Earlier:
    """What the incumbent hands on."""

    schema: Schema | None = None
    inheritance: InheritedColumns = InheritedColumns()  # noqa: RUF009
    features: Features | None = None  # For a warm start, whose weights assume the same scaling.


@dataclass(frozen=True)
class Prepared:
    features: Features
    spool: Spool
    evidence: Evidence
    inheritance: InheritedColumns


def prepare(
    table: Table,
    evaluation: Table | None,
    learning: Learning,
    earlier: Earlier,
    *,
    workers: int,
    spool_file: int,
) -> Prepared:
    roles = assign_roles(table, learning, earlier.schema, earlier.inheritance)
    codes: dict[str, Codes] = defaultdict(Codes)
    with _scanned(table, roles, codes, _earliest(table, roles, learning)) as scan:
        if roles.is_classification:  # Before other rows can add a second class.
            choose_classes(roles.labels[0].name, codes[roles.labels[0].name].names, ())
        with (
            _scanned(evaluation, roles, codes) if evaluation else contextlib.nullcontext() as other
        ):
            encoder = _Encoder(scan, other, earlier, learning, table.options.missing)
            spool = encoder.spool(spool_file, workers)
            evidence = encoder.evidence()
    keys = tuple(column.name for column in roles.keys)
    inheritance = InheritedColumns(keys, encoder.split.gate_share, roles.left_out)
    return Prepared(encoder.features, spool, evidence, inheritance)


@contextlib.contextmanager
def _scanned(
    table: Table, roles: Roles, codes: dict[str, Codes], earliest: float | None = None
) -> Iterator[Scan]:
    with tempfile.TemporaryFile() as file:
        scan = Scan(roles, codes, file)
        scan.read(table, earliest)
        files = table.files[0] if len(table.files) == 1 else counted(len(table.files), "file")
        say(f"Read {counted(scan.rows, 'row')} from {files}.")
        for note in table.notes:
            say(note)
        for reason, count in scan.dropped.items():
            say(f"Left out {counted(count, 'row')} {reason}.")
        yield scan


def _earliest(table: Table, roles: Roles, learning: Learning) -> float | None:
    if not (roles.time and isinstance(learning.window, str)):
        return None
    if roles.time.kind != "date":
        raise InputError(
            f"--window {learning.window} needs dates in {roles.time.name!r}, which holds numbers. "
            "Give the window as a number of files."
        )
    batches = (times(frame[roles.time.name]) for frame in table.batches([roles.time]))
    latest = max(float(np.nan_to_num(batch, nan=-np.inf).max()) for batch in batches)
    return latest - seconds_in(learning.window, "--window") + 1


class _Encoder:
    def __init__(
        self,
        scan: Scan,
        evaluation: Scan | None,
        earlier: Earlier,
        learning: Learning,
        missing: tuple[str, ...],
    ) -> None:
        self.scan, self.roles = scan, scan.roles
        self._missing_words = (*MISSING_SPELLINGS, *missing)
        self.schema, self._class_of_code = self._schema(earlier.schema)
        self._categories = columns_of(self.schema, "category")
        outputs = len(self.schema.output_columns)
        sample = scan.sample(min(SAMPLE_ROWS, SAMPLE_BYTES // scan.record.itemsize))
        if evaluation:
            self.split = Split(0, 0, np.empty(0))
            _, self._validation, self._gate = _parts(
                evaluation, plan_evaluation(evaluation, outputs)
            )
        else:
            self.split = plan_split(scan, sample, outputs, earlier.inheritance.gate_share)
            trained, self._validation, self._gate = _parts(scan, self.split)
            if not (trained and len(self._gate)):
                say("There are too few rows to hold any out, so the gate sees the training rows.")
                self.split, self._validation, self._gate = Split(0, 0, np.empty(0)), sample, sample
        if not len(self._validation):
            self._validation = self._gate
        self._tally()
        self.features = self._features(sample, earlier.features, learning)
        self._describe(sample)

    def _schema(self, earlier: Schema | None) -> tuple[Schema, Array]:
        inputs, labels = self.roles.inputs, tuple(column.name for column in self.roles.labels)
        if not self.roles.is_classification:
            return Schema(inputs, "regression", labels), np.empty(0)
        known = earlier.classes if earlier and earlier.labels == labels else ()
        classes, places = choose_classes(labels[0], self.scan.codes[labels[0]].names, known)
        if known and (new := classes[len(known) :]):
            say(f"The classes differ from the incumbent's. New: {', '.join(map(repr, new))}.")
        return Schema(inputs, "classification", labels, classes), places

    def _training_chunks(self) -> Iterator[Array]:
        for start, records in self.scan.chunks():
            yield records[self.split.masks(start, records)[0]]

    def _labels(self, records: Array) -> Array:
        labels = records["labels"]
        return self._class_of_code[labels.astype(np.int64)] if self.schema.classes else labels

    def _tally(self) -> None:
        """Exact counts of the training rows' categories, and facts about all rows' labels."""
        scan, outputs = self.scan, len(self.schema.output_columns)
        self._counts = [np.zeros(len(scan.codes[c.name].names), np.int64) for c in self._categories]
        self._rows, total, sums, squares = 0, 0.0, np.zeros(outputs), np.zeros(outputs)
        self._low, self._high = np.full(outputs, np.inf), np.full(outputs, -np.inf)
        origin = None  # Squares about a typical label keep their precision.
        for start, records in scan.chunks():
            trains = self.split.masks(start, records)[0]
            self._rows += int(trains.sum())
            for counts, column in zip(self._counts, self._categories, strict=True):
                codes = scan.cells(records, column)[trains, 0].astype(np.int64)
                counts += np.bincount(codes, minlength=len(counts))
            labels, weights = self._labels(records), records["weight"].astype(np.float64)
            total += weights.sum()
            if self.schema.classes:
                sums += np.bincount(labels[:, 0], weights, outputs)
                continue
            origin = labels[0].astype(np.float64) if origin is None else origin
            sums += weights @ (labels - origin)
            squares += weights @ np.square(labels - origin)
            self._low = np.minimum(self._low, labels.min(axis=0))
            self._high = np.maximum(self._high, labels.max(axis=0))
        self._mean_weight, means = total / scan.rows, sums / total
        if origin is None:
            self.facts = TableFacts(scan.rows, tuple(means.tolist()))
            return
        for name, low, high in zip(self.schema.labels, self._low, self._high, strict=True):
            if low == high:
                raise InputError(f"Every row has the same {name!r}, {low:g}: nothing to learn.")
        spreads = np.sqrt(np.maximum(squares / total - means**2, 0))
        self.facts = TableFacts(
            scan.rows, tuple((means + origin).tolist()), tuple(spreads.tolist())
        )

    def _features(self, sample: Array, earlier: Features | None, learning: Learning) -> Features:
        vocabularies: list[Vocabulary] = []
        self._id_of_code = []
        limit = min(learning.max_categories, MAX_IDS // (len(self._categories) or 1) - 1)
        for column, counts in zip(self._categories, self._counts, strict=True):
            names = self.scan.codes[column.name].names
            kept = common_codes(names, counts, limit)
            first = vocabularies[-1].end_id if vocabularies else 0
            vocabularies.append(Vocabulary(first, tuple(names[code] for code in kept)))
            self._id_of_code.append(ids := np.full(len(names), first, np.float32))
            ids[kept] = first + 1 + np.arange(len(kept))
        targets: tuple[Scaling, ...] = ()
        if not self.schema.classes:
            ranges = (self._low.tolist(), self._high.tolist())
            targets = tuple(map(Scaling, *ranges, self.facts.label_means, self.facts.label_spreads))
        features = Features(
            self.schema,
            self._scalings(sample),
            tuple(vocabularies),
            targets,
            self.facts.label_means if self.schema.classes else (),
            self._missing_words,
            SYNONYMS,
        )
        if earlier and earlier.schema == self.schema:
            return _with_earlier_scaling(features, earlier)
        return features

    def _scalings(self, sample: Array) -> tuple[Scaling, ...]:
        numbers = self._numbers(sample).T
        plain = len(numbers) - len(MIN_SPAN_DAYS) * len(columns_of(self.schema, "date"))
        scalings = list(map(fit_scaling, numbers[:plain]))
        for calendar in numbers[plain:].reshape(-1, len(MIN_SPAN_DAYS), len(sample)):
            days = fit_scaling(calendar[0], extrapolates=False)
            scalings.append(days)
            for cells, span in zip(calendar[1:], MIN_SPAN_DAYS[1:], strict=True):
                is_useful = days.high - days.low >= span
                # An export's sines differ in the last bit, which knots that close would magnify.
                rounded = cells[~np.isnan(cells) & is_useful].astype(np.float64).round(3)
                scalings.append(fit_scaling(rounded.astype(np.float32)))
        return tuple(scalings)

    def _numbers(self, records: Array) -> Array:
        parts = [self.scan.cells(records, c) for c in columns_of(self.schema, "number")]
        for column in columns_of(self.schema, "date"):
            days, seconds, day_of_month = self.scan.cells(records, column).T
            parts += calendar_features(days, seconds, day_of_month, np)
        return np.column_stack([np.empty((len(records), 0), np.float32), *parts])

    def _encoded(self, records: Array) -> Array:
        ids = [
            id_of_code[self.scan.cells(records, column).astype(np.int64)]
            for column, id_of_code in zip(self._categories, self._id_of_code, strict=True)
        ]
        targets = self._labels(records)
        if scalings := self.features.targets:
            centres, spreads = np.array([(s.centre, s.spread) for s in scalings]).T
            targets = (targets - centres) / spreads
        weights = records["weight"][:, None] / self._mean_weight
        return np.hstack([self._numbers(records), *ids, targets, weights], dtype=np.float32)

    def spool(self, file: int, workers: int) -> Spool:
        if self._rows < workers:
            raise InputError(f"{counted(self._rows, 'row')} cannot be shared by {workers} workers.")
        held_out = len(self._validation), len(self._gate)
        spool = Spool.sized(self.features.row_width, self._rows, *held_out, workers)
        random, dealt = np.random.default_rng(0), 0
        for records in self._training_chunks():
            # Otherwise a pattern in the table, such as alternating labels, could match the deal.
            spool.deal(
                file, dealt, self._encoded(records).take(random.permutation(len(records)), 0)
            )
            dealt += len(records)
        write_rows(file, spool.validation.start, self._encoded(self._validation))
        write_rows(file, spool.gate.start, self._encoded(self._gate))
        return spool

    def evidence(self) -> Evidence:
        labels, vocabularies = self._labels(self._gate), self.features.vocabularies
        return Evidence(
            self.schema,
            self.facts,
            self.scan.tensors(self._gate),
            labels[:, 0] if self.schema.classes else labels.astype(np.float64),
            self._gate["weight"].astype(np.float64) if self.roles.weight else None,
            in_time_order=bool(self.roles.time),
            vocabularies={
                column.name: vocabulary.categories
                for column, vocabulary in zip(self._categories, vocabularies, strict=True)
            },
        )

    def _describe(self, sample: Array) -> None:
        schema = self.schema
        goal = f"one of {_listed(list(schema.classes))}" if schema.classes else "regression"
        say(f"Predicting {', '.join(schema.labels)}: {goal}.")
        sizes = (len(vocabulary.categories) for vocabulary in self.features.vocabularies)
        kinds = {
            "Numbers": [
                c.name + (f"[{c.width}]" if c.width else "") for c in columns_of(schema, "number")
            ],
            "Categories": [
                f"{c.name} ({n:,})" for c, n in zip(self._categories, sizes, strict=True)
            ],
            "Dates": [column.name for column in columns_of(schema, "date")],
        }
        for kind, names in kinds.items():
            if names:
                say(f"{kind}: {_listed(names)}.")
        cells = {c.name: self.scan.cells(sample, c)[:, 0] for c in schema.columns if not c.width}
        leaks = leak_notes(cells, self._labels(sample)[:, 0], are_classes=bool(schema.classes))
        for note in (*self.roles.notes, *leaks):
            say(note)


def _parts(scan: Scan, split: Split) -> tuple[int, Array, Array]:
    """The number of training rows, the validation rows, and the gate's rows in time order."""
    trained, validation, gate = 0, [], []
    for start, records in scan.chunks():
        masks = split.masks(start, records)
        trained += int(masks[0].sum())
        validation.append(records[masks[1]])
        gate.append(records[masks[2]])
    judged = np.concatenate(gate)
    return trained, np.concatenate(validation), judged[np.argsort(judged["time"], kind="stable")]


def _with_earlier_scaling(features: Features, earlier: Features) -> Features:
    """Keeps the units that the incumbent's weights were learned in, with tonight's limits."""

    def merged(new: Scaling, old: Scaling) -> Scaling:
        if old.low == old.high:  # It had no effect, so there is no unit to keep.
            return msgspec.structs.replace(new, has_missing=old.has_missing)
        return msgspec.structs.replace(old, low=new.low, high=new.high)

    return msgspec.structs.replace(
        features,
        numbers=tuple(map(merged, features.numbers, earlier.numbers)),
        targets=tuple(map(merged, features.targets, earlier.targets)),
    )


def _listed(names: list[str]) -> str:
    shown = [name if name.isprintable() else repr(name) for name in names[:_MAX_LISTED]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
