"""Sets a table's labels against what callers were really told, for `outcomes` and for `train`."""

import datetime
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import asdict

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_core.gate import scores
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.outcomes import Stretch, fall_alert, skew_alert
from nightgate_core.gate.slices import shown_scores
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.quality import (
    LiveDay,
    LiveVersion,
    Outcomes,
    Score,
    Threshold,
    Tracking,
)
from nightgate_core.versions.store import VersionStore
from nightgate_training.preparation.timeline import times
from nightgate_training.scoring.joining import IdIndex, Joined, join_answers
from nightgate_training.scoring.labelled_table import LabelColumns, slice_cells
from nightgate_training.scoring.skew import MAX_GAP, served_gaps
from nightgate_training.tables.reading import View
from nightgate_training.tables.table import Table

_SEARCHED_NIGHTS = 400  # For the figures of versions that have since been removed.


def find_outcomes(
    store: VersionStore,
    manifest: Manifest,
    table: Table,
    notes: list[str],
    *,
    label_names: Sequence[str] = (),
    final_until: tuple[Column, float] | None = None,
) -> Outcomes:
    """`manifest` names the id and the labels. Rows after `final_until` have no final label yet."""
    tracking, schema = Tracking.of(manifest), manifest.schema
    if not tracking.id_column:
        raise InputError(
            "The model has no id column, so servers record no answers. Train it with --id-column, "
            "and have callers send that column."
        )
    ids = Column(table.require(tracking.id_column), "category")
    labels = LabelColumns(table, manifest, label_names)
    slices = [Column(name, "category") for name in tracking.slices if table.find(name)]
    frame = _read(table, ids, [*slices, *labels.columns], final_until)
    notes += table.notes
    table_truth, usable = labels.read(frame, notes)
    index = IdIndex(frame[ids.name].gather(usable), table_truth.labels)
    if index.ambiguous_ids:
        notes.append(f"Left out {index.ambiguous_ids:,} id(s) whose rows differ in their label.")
    joined = join_answers(store, index, schema)
    gaps = served_gaps(store, table, ids, index, joined, schema, notes)
    gaps = (gaps / table_truth.scales).max(axis=1)
    is_checked, is_skewed = ~np.isnan(gaps), gaps > MAX_GAP
    live = _Live(joined, table_truth, is_checked, is_skewed, tracking.threshold)
    versions = live.versions(store)
    stretches = live.stretches({each.version: each.expected for each in versions})
    alerts, segments = {"skew": skew_alert(stretches)}, {}
    if len(joined.rows):
        truth = table_truth.only(joined.rows)
        alerts["outcomes"] = fall_alert(truth, joined.predictions, stretches)
        for name in (column.name for column in slices):
            cells = slice_cells(frame[name], schema)[usable[joined.rows]]
            segments[name] = shown_scores(
                truth, joined.predictions, name, cells, tracking.threshold
            )
    return Outcomes(
        time=time.time(),
        labelled_rows=index.rows,
        ambiguous_ids=index.ambiguous_ids,
        matched_rows=int(np.count_nonzero(np.bincount(joined.rows))),
        answers=joined.answered.total(),
        coverage=joined.labelled.total() / max(joined.answered.total(), 1),
        checked_rows=int(is_checked.sum()),
        skewed_rows=int(is_skewed.sum()) if is_checked.any() else None,
        versions=tuple(versions),
        days=tuple(each.day for each in stretches),
        slices=segments,
        alerts={kind: message for kind, message in alerts.items() if message},
    )


def _read(
    table: Table, ids: Column, others: list[Column], final_until: tuple[Column, float] | None
) -> pl.DataFrame:
    columns = {column.name: column for column in (*others, ids)}
    views = [View(list(columns.values()), columns.keys() - {ids.name})]
    views.append(View(final_until[:1] if final_until else (), ()))
    frames = [
        frame.filter(~(times(clock[:, 0]) > final_until[1])) if final_until else frame
        for frame, clock in table.views(views)
    ]
    if not frames:
        raise InputError(f"{table.files[0]} has no rows.")
    return pl.concat(frames)


@dataclass(frozen=True)
class _Live:
    """Sums up the joined answers by version and by day."""

    joined: Joined
    table_truth: Labelled
    is_checked: Array
    is_skewed: Array
    threshold: Threshold | None

    def versions(self, store: VersionStore) -> list[LiveVersion]:
        nights = {night.version: night.expected for night in store.nights(_SEARCHED_NIGHTS)}
        found = []
        for number in np.unique(self.joined.versions).tolist():
            rows = np.flatnonzero(self.joined.versions == number)
            found.append(
                LiveVersion(
                    **asdict(self._score(rows)),
                    version=number,
                    expected=nights.get(number),
                    checked_rows=int(self.is_checked[rows].sum()),
                    skewed_rows=int(self.is_skewed[rows].sum()),
                )
            )
        return found

    def stretches(self, expected: dict[int, float | None]) -> list[Stretch]:
        joined, found = self.joined, []
        for (day, version), answers in sorted(joined.answered.items()):
            start, stop = joined.days.searchsorted([day, day + 1])
            rows = start + np.flatnonzero(joined.versions[start:stop] == version)
            live = LiveDay(
                day=str(datetime.date(1970, 1, 1) + datetime.timedelta(days=day)),
                version=version,
                answers=answers,
                coverage=joined.labelled[day, version] / answers,
                score=self._score(rows) if len(rows) else None,
                checked_rows=int(self.is_checked[rows].sum()),
                skewed_rows=int(self.is_skewed[rows].sum()),
            )
            found.append(Stretch(live, rows, expected.get(version)))
        return found

    def _score(self, rows: Array) -> Score:
        truth = self.table_truth.only(self.joined.rows[rows])
        return scores.score(truth, self.joined.predictions[rows], self.threshold)
