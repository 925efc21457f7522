"""Gathers what the gate needs to know about the whole table: its periods, copies and leaks."""

from collections.abc import Collection

import numpy as np

from nightgate_core.buckets.mirror import with_urls
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.gate.periods import COMPARED_PERIODS, Periods
from nightgate_core.statistics.variation import BLOCK_ROWS
from nightgate_core.versions.manifest import Sources
from nightgate_training.preparation.hashing import mix, number_bits
from nightgate_training.preparation.labels import Labels
from nightgate_training.preparation.leaks import explained_share
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import as_draws, max_held_out_rows
from nightgate_training.preparation.timeline import period_starts, spelled_time

_MAX_LISTED_FILES = 1000  # Every server reads the manifest, so it has to stay small.
_MAX_NEW_PERIODS = 60
_MAX_RUNS = 40
_COMPARED_ROWS = 200_000  # The search for copies looks at about this many rows.
_MIN_EVEN_SHARE = 0.75
_MIN_COPIED_SHARE = 0.01  # Fewer equal rows than this are usual, and do no harm.


def gather_sources(scan: Scan, files: Collection[object]) -> Sources:
    names = tuple(with_urls(str(file)) for file in files)[-_MAX_LISTED_FILES:]
    first, last = np.inf, -np.inf
    for _, records in scan.chunks() if scan.roles.time else ():
        known = records["time"][np.isfinite(records["time"])]
        first, last = known.min(initial=first), known.max(initial=last)
    if not (time := scan.roles.time) or first > last:
        return Sources(names, len(files))
    spelled = spelled_time(first, time), spelled_time(last, time)
    return Sources(names, len(files), time.name, *spelled, float(last))


def gather_periods(
    scan: Scan, sample: Array, labels: Labels, incumbent: Sources | None, *, are_final: bool
) -> Periods | None:
    """Counts the labels of every period, and samples the rows of the recent ones."""
    if not (time := scan.roles.time):
        return None
    learned_until = (
        incumbent.last_time if incumbent and incumbent.time_column == time.name else None
    )
    if len(starts := period_starts(sample["time"], time, learned_until)) < 2:
        return None

    def period_of(records: Array) -> Array:
        """A row with no time is in period -1."""
        found = np.maximum(starts.searchsorted(records["time"], "right") - 1, 0)
        return np.where(np.isfinite(records["time"]), found, -1)

    width = len(labels.schema.classes) or 2
    counts, first_new = np.zeros((len(starts), width), np.int64), len(starts) - 1
    for _, records in scan.chunks():
        periods, own = period_of(records), labels.first(records)
        kinds = own if labels.schema.classes else own != 0
        cells = (periods * width + kinds)[periods >= 0]
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        if learned_until is not None:
            first_new = int(periods[records["time"] > learned_until].min(initial=first_new))
    first_new = max(first_new, len(starts) - _MAX_NEW_PERIODS)

    # New periods are sampled more densely, since they are the ones on trial.
    wanted = np.zeros(len(starts) + 1)
    wanted[max(first_new - COMPARED_PERIODS, 0) : first_new] = 1
    wanted[first_new:-1] = 4
    wanted[:-1] *= max_held_out_rows(scan) / wanted.sum() / np.maximum(counts.sum(axis=1), 1)
    random = np.random.default_rng(0)
    recent = np.concatenate(
        [r[random.random(len(r)) < wanted[period_of(r)]] for _, r in scan.chunks()]
    )
    return Periods(
        names=[f"{time.name} {spelled_time(start, time)}" for start in starts],
        starts=starts,
        are_dates=time.kind == "date",
        counts=counts,
        are_final=are_final,
        first_new=first_new,
        columns=scan.tensors(recent),
        labels=labels.true(recent),
        period_of_row=period_of(recent),
    )


def gather_runs(scan: Scan, sample: Array) -> Tensors:
    """Runs of rows that are neighbours in time, or else in the table. A small table goes whole."""
    count = min(_MAX_RUNS, max(max_held_out_rows(scan) // BLOCK_ROWS, 1))
    is_whole = scan.rows <= count * BLOCK_ROWS
    levels = np.linspace(0, max(1 - BLOCK_ROWS / scan.rows, 0), count)
    starts = np.quantile(sample["time"], levels, method="lower")
    starts = starts if scan.roles.time else levels * scan.rows
    kept, clock = np.empty(0, scan.record), np.empty(0)
    for place, records in scan.chunks():
        times = records["time"] if scan.roles.time else place + np.arange(len(records))
        kept, clock = np.concatenate([kept, records]), np.concatenate([clock, times])
        order = clock.argsort(kind="stable")
        if not is_whole:
            places = np.unique(clock[order].searchsorted(starts)[:, None] + np.arange(BLOCK_ROWS))
            order = order[places[places < len(order)]]
        kept, clock = kept[order], clock[order]
    return scan.tensors(kept)


def explained_shares(
    scan: Scan, sample: Array, labels: Labels, partial_columns: Collection[str]
) -> dict[str, float]:
    """How much of the label each input tells by itself."""
    shares, truth = {}, labels.first(sample)
    for column in (column for column in scan.roles.inputs if not column.width):
        rows = slice(None)
        # A column that only some files have is judged on the stretch of rows that has it.
        if column.name in partial_columns:
            present = np.flatnonzero(~scan.is_missing(sample, column))
            rows = slice(present.min(initial=len(sample)), present.max(initial=0) + 1)
        shares[column.name] = explained_share(
            scan.cells(sample, column)[rows, 0],
            truth[rows],
            is_category=column.kind in ("category", "text"),
            are_classes=bool(labels.schema.classes),
        )
    return shares


def copy_notes(scan: Scan) -> list[str]:
    """Points out exact copies in a table whose rows are otherwise all different."""
    share, chosen = min(_COMPARED_ROWS / scan.rows, 1), []
    for _, records in scan.chunks():
        hashes = mix(records["row"] ^ number_bits(records["labels"][:, 0]))
        chosen.append(hashes[as_draws(hashes) < share])  # Copies are chosen or left together.
    _, counts = np.unique(np.concatenate(chosen), return_counts=True)
    copies = int(counts.sum()) - len(counts)
    # Where rows are alike by nature, some repeat often and others seldom.
    is_natural = np.bincount(counts).max(initial=0) < _MIN_EVEN_SHARE * len(counts)
    if is_natural or copies <= _MIN_COPIED_SHARE * counts.sum():
        return []
    return [
        f"About {round(copies / share):,} rows ({copies / counts.sum():.0%}) are duplicates of "
        "other rows. If a file was loaded more than once, its rows count that many times."
    ]
