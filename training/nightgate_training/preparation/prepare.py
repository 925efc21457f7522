"""Takes a table from its files to encoded rows for training, and to evidence for the gate.

The steps are: give each column its role, parse the table once, settle what keys the split, learn
the features, and write the spool.
"""

import contextlib
import dataclasses
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import msgspec
import numpy as np

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.leaks import revealing_columns
from nightgate_core.gate.scores import choose_threshold
from nightgate_core.printable import listed, printable
from nightgate_core.publishing.evidence import Backtest, Evidence, LaterRows
from nightgate_core.versions.current import LocalVersion
from nightgate_core.versions.manifest import SplitFacts
from nightgate_core.versions.quality import Tracking
from nightgate_training.config.settings import Learning, plain_delay
from nightgate_training.features.encoding import Features
from nightgate_training.preparation import table_evidence
from nightgate_training.preparation.backtest import choose_backtest
from nightgate_training.preparation.categories import Codes, choose_classes
from nightgate_training.preparation.encoder import Encoder
from nightgate_training.preparation.folds import run_rows, suits_ensemble
from nightgate_training.preparation.groups import Entities, find_entities
from nightgate_training.preparation.inheritance import Incumbent, Inheritance, ValueCounts
from nightgate_training.preparation.labels import Labels
from nightgate_training.preparation.later_rows import KeySample, records_after, sample_keys
from nightgate_training.preparation.leaks import leak_notes
from nightgate_training.preparation.roles import Roles, assign_roles
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import Split, plan_evaluation, plan_split
from nightgate_training.preparation.spool import Spool
from nightgate_training.preparation.spooling import sort_into_parts, write_spool
from nightgate_training.preparation.stability import count_values, stable_columns_if_moved
from nightgate_training.preparation.summary import (
    report_columns,
    report_reading,
    report_rows,
)
from nightgate_training.preparation.text_file import TextFile
from nightgate_training.preparation.timeline import time_range
from nightgate_training.progress import say
from nightgate_training.tables import Table

SAMPLE_ROWS, SAMPLE_BYTES = 100_000, 64 << 20


@dataclass(frozen=True)
class Prepared:
    """Everything that training and the gate need from the table."""

    features: Features
    spool: Spool
    backtest: Spool | None
    has_folds: bool  # Whether the rows are for an ensemble.
    evidence: Evidence
    inheritance: Inheritance
    # Whether the incumbent has learned rows that are held out tonight.
    has_new_split: bool
    tracking: Tracking
    keys: KeySample | None
    final_until: (
        tuple[Column, float] | None
    )  # With `--label-delay`: the last time of a final label.


def prepare(
    table: Table,
    evaluation: Table | None,
    learning: Learning,
    incumbent: Incumbent,
    *,
    workers: int,
    spool_file: int,
    earlier: Sequence[LocalVersion] = (),
) -> Prepared:
    """`earlier` are the versions to find later rows for."""
    with contextlib.ExitStack() as files:
        scan_file = files.enter_context(tempfile.TemporaryFile())
        texts = TextFile(files.enter_context(tempfile.TemporaryFile()))
        preparation = _Preparation(table, evaluation, learning, incumbent, texts, scan_file)
        if evaluation:
            preparation.read_evaluation(evaluation, files.enter_context(tempfile.TemporaryFile()))
        else:
            preparation.settle_split()
        return preparation.finish(spool_file, workers, earlier)


class _Preparation:
    """Reads the table when it is made. Then choose the held-out rows, and call `finish`."""

    def __init__(
        self,
        table: Table,
        evaluation: Table | None,
        learning: Learning,
        incumbent: Incumbent,
        texts: TextFile,
        file: IO[bytes],
    ) -> None:
        self._table, self._learning, self._incumbent, self._file = table, learning, incumbent, file
        roles = assign_roles(table, learning, incumbent)
        self._span = time_range([table, *filter(None, [evaluation])], roles.time, learning)
        self._codes: dict[str, Codes] = defaultdict(Codes)
        self._texts = texts
        self._read(roles)
        report_reading(table, self._scan)
        if roles.is_classification:  # This fails on one class, before other rows can add a second.
            choose_classes(roles.labels[0].name, self._codes[roles.labels[0].name].names, ())
        self._split, self._entities = Split(), Entities()
        self._evaluation: Scan | None = None
        self._value_counts: dict[str, ValueCounts] = {}
        self._has_new_split = False

    def _read(self, roles: Roles) -> None:
        scan = self._scan = Scan(roles, self._codes, self._texts, self._file)
        scan.read(self._table, self._span)
        self._sample = scan.sample(min(SAMPLE_ROWS, SAMPLE_BYTES // scan.row_bytes))
        self._partial = {c.name for c in roles.inputs if self._table.files_without(c.name)}
        # A column that only files before the window have is gone.
        inputs = tuple(
            column
            for column in roles.inputs
            if column.name not in self._partial
            or not all(scan.is_missing(records, column).all() for _, records in scan.chunks())
        )
        scan.roles = dataclasses.replace(roles, inputs=inputs or roles.inputs)

    def read_evaluation(self, evaluation: Table, file: IO[bytes]) -> None:
        roles = self._scan.roles
        keys = tuple(column.name for column in roles.inputs)
        roles = dataclasses.replace(roles, identifiers=(), keys=keys, is_grouped=False)
        self._evaluation = Scan(roles, self._codes, self._texts, file)
        self._evaluation.read(evaluation, dataclasses.replace(self._span, earliest=-np.inf))
        report_reading(evaluation, self._evaluation)

    def settle_split(self) -> None:
        """Looks for groups, and for a key that changes nightly. Either means a second reading."""
        inherited, roles = self._incumbent.inheritance, self._scan.roles
        if not (roles.is_grouped or self._learning.independent_rows):
            self._entities = find_entities(self._scan, self._sample, self._sample["labels"][:, 0])
            naming = {*self._entities.naming_inputs} - {*map(self._table.find, self._learning.type)}
            if self._entities.group and len(naming) < len(roles.inputs):
                self._read(roles.grouped_by(self._entities.group, sorted(naming)))
        self._plan_split()
        roles = self._scan.roles
        stable = stable_columns_if_moved(self._value_counts, inherited.value_counts)
        has_new_key = roles.keys != inherited.key_columns
        if stable is not None and not has_new_key:
            self._rekey(tuple(column.name for column in roles.inputs if column.name in stable))
        self._has_new_split = bool(self._incumbent.schema) and (
            has_new_key or stable is not None or self._split.gate_share > inherited.gate_share
        )

    def _plan_split(self) -> None:
        self._split = plan_split(self._scan, self._sample, self._incumbent.inheritance.gate_share)
        self._value_counts = count_values(self._scan, self._sample)

    def _rekey(self, stable: tuple[str, ...]) -> None:
        roles, learning = self._scan.roles, self._learning
        news = "The rows that are held out are not the incumbent's, since a key column has changed."
        if roles.is_grouped or learning.id_column or not self._tells_rows_apart(stable):
            say(f"{news} Name a column that stays the same for a row with --id-column.")
            return
        say(f"{news} From now on the split is keyed by {listed(stable, show=printable)}.")
        self._read(dataclasses.replace(roles, keys=stable))
        self._plan_split()

    def _tells_rows_apart(self, names: tuple[str, ...]) -> bool:
        inputs = [column for column in self._scan.roles.inputs if column.name in names]
        cells = [self._scan.cells(self._sample, column) for column in inputs]
        distinct = len(np.unique(np.nan_to_num(np.hstack(cells)), axis=0)) if cells else 0
        return distinct * 2 > len(self._sample)

    def finish(self, spool_file: int, workers: int, earlier: Sequence[LocalVersion]) -> Prepared:
        scan, sample, split, incumbent = self._scan, self._sample, self._split, self._incumbent
        returning = self._entities.returning
        backtest = None if self._evaluation else choose_backtest(scan, sample, returning)
        has_folds = self._learning.allows_ensemble and suits_ensemble(scan, split)
        if has_folds:  # Each member stops by its own fold, so no rows are set aside for that.
            split = dataclasses.replace(split, validation_share=0, run_rows=run_rows(scan, sample))
        parts = sort_into_parts(scan, split, backtest)
        is_learned = False
        if other := self._evaluation:
            held_out = sort_into_parts(other, plan_evaluation(other), None)
            validation, gate = (scan.adopt(other, r) for r in (held_out.validation, held_out.gate))
            parts = dataclasses.replace(parts, validation=validation, gate=gate)
        elif not (parts.training_rows and len(parts.gate)):
            say("There are too few rows to hold any out, so the gate sees the training rows.")
            split, backtest, is_learned = Split(), None, True
            parts = sort_into_parts(scan, split, None)
            parts = dataclasses.replace(parts, validation=sample, gate=sample)
        if not len(parts.validation):
            parts = dataclasses.replace(parts, validation=parts.gate)

        labels = Labels(scan, sample, incumbent.schema)
        tracking = self._tracking(labels)
        inherited = None if self._has_new_split else incumbent.features
        encoder = Encoder(
            scan, sample, split, labels, self._learning, self._table.options, inherited
        )
        spool, backtest_spool = write_spool(
            spool_file,
            scan,
            split,
            parts,
            encoder,
            backtest=backtest,
            returning=returning,
            workers=1 if has_folds else workers,
            has_folds=has_folds,
        )
        shares = table_evidence.explained_shares(scan, sample, labels, self._partial)
        report_columns(encoder.features, scan.roles, incumbent.schema)
        report_rows(scan.roles, self._learning, returning)
        are_classes = bool(labels.schema.classes)
        for note in leak_notes(shares, are_classes=are_classes) + table_evidence.copy_notes(scan):
            say(note)

        evidence = self._evidence(labels, parts.gate, shares)
        if backtest and backtest_spool:
            scored = parts.backtest
            own = Backtest(
                backtest.description,
                labels.true(scored),
                self._weights(scored),
                not backtest.unknown_column,
            )
            evidence = dataclasses.replace(evidence, backtest=own)
        roles = scan.roles
        groups = roles.keys if roles.is_grouped else ()
        inheritance = Inheritance(
            roles.keys, split.gate_share, roles.left_out, groups, self._value_counts
        )
        return Prepared(
            encoder.features,
            spool,
            backtest_spool,
            has_folds,
            dataclasses.replace(
                evidence,
                is_learned=is_learned,
                threshold=tracking.threshold,
                later=tuple(self._later_rows(labels, earlier)),
            ),
            inheritance,
            self._has_new_split,
            tracking,
            sample_keys(scan),
            (roles.time, self._span.latest) if roles.time and self._span.latest < np.inf else None,
        )

    def _later_rows(self, labels: Labels, earlier: Sequence[LocalVersion]) -> Iterator[LaterRows]:
        scan, split_number = self._scan, self._incumbent.split_number + self._has_new_split
        for version in earlier:
            if len(records := records_after(scan, version, split_number)):
                truth = Labelled.of(
                    labels.schema,
                    labels.facts,
                    labels.true(records),
                    self._weights(records),
                    in_time_order=bool(scan.roles.time),
                    groups=records["key"] if scan.roles.is_grouped else None,
                )
                yield LaterRows(version, scan.tensors(records), truth)

    def _tracking(self, labels: Labels) -> Tracking:
        learning, roles, threshold = self._learning, self._scan.roles, None
        if learning.threshold:
            threshold = choose_threshold(labels.schema, learning.threshold, learning.positive)
        id_column = learning.id_column and self._table.require(learning.id_column)
        return Tracking(
            id_column, roles.weight.name if roles.weight else None, roles.slices, threshold
        )

    def _evidence(self, labels: Labels, gate: Array, shares: dict[str, float]) -> Evidence:
        scan, incumbent, schema = self._scan, self._incumbent, labels.schema
        is_grouped = scan.roles.is_grouped and not self._evaluation
        groups = scan.roles.keys if is_grouped else ()
        split = SplitFacts(incumbent.split_number + self._has_new_split, groups)
        delay = self._learning.label_delay
        are_final = delay is not None and plain_delay(delay) == 0
        return Evidence(
            schema,
            msgspec.structs.replace(
                labels.facts, revealing_columns=revealing_columns(shares, schema)
            ),
            scan.tensors(gate),
            labels.true(gate),
            self._weights(gate),
            in_time_order=bool(self._evaluation and self._learning.time_column),
            groups=gate["key"] if is_grouped else None,
            split=None if self._evaluation else split,
            sources=table_evidence.gather_sources(scan, self._table.files),
            periods=table_evidence.gather_periods(
                scan, self._sample, labels, incumbent.sources, are_final=are_final
            ),
            partial_columns=frozenset(self._partial),
            runs=table_evidence.gather_runs(scan, self._sample),
            slices=scan.slices(gate),
        )

    def _weights(self, records: Array) -> Array | None:
        return records["weight"].astype(np.float64) if self._scan.roles.weight else None
