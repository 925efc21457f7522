"""Compares tonight's table as a whole with the incumbent's, to find broken training data.

A candidate fits broken data better than the incumbent does, so its score cannot show the fault.
"""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.gate.advice import IF_RIGHT
from nightgate_core.gate.labelled import MIN_JUDGED_CLASS_SHARE, Labelled
from nightgate_core.statistics.estimates import logit
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import LabelSize, Manifest, TableFacts
from nightgate_core.versions.verdict import Finding, finding

# Two nights share most of their rows, so only a fault moves a label by a whole standard deviation,
# or makes it three times as wide.
MAX_LABEL_SHIFT = 1.0
MAX_LABEL_SPREAD_RATIO = 3.0
MAX_SCALE_RATIO = 8.0  # A change of unit, such as dollars to cents, is 10 or more.
# The share of its own night's correlation that the incumbent must keep. Shuffled labels leave none.
MIN_KEPT_CORRELATION = 0.1
# The share that either it or the candidate must reach. Labels that are shuffled within each day's
# file keep what the days have in common.
MIN_LEARNED_CORRELATION = 0.6

_CALENDAR_VALUES = 31
_CLEAR_DEVIATIONS = 4
_DECILE_RANGE = 2.563  # From a normal distribution's first decile to its last, in deviations.


def judge_data(
    schema: Schema,
    table: TableFacts,
    columns: Mapping[str, Distribution],
    incumbent: Manifest,
    limits: Limits,
    *,
    has_time_column: bool,
    partial_columns: Collection[str] = (),
) -> Iterator[Finding]:
    """`partial_columns` are those that some files lack altogether."""
    rows, old_rows = (each.rows + each.unfinished_rows for each in (table, incumbent.table))
    if table.is_held_out == incumbent.table.is_held_out:
        yield finding(
            "row_count",
            sound=rows >= limits.min_row_ratio * old_rows,
            value=rows / max(old_rows, 1),
            limit=limits.min_row_ratio,
            fault=f"The table has {rows:,} rows, and the incumbent's had {old_rows:,}. "
            f"The file may be half uploaded. {IF_RIGHT}",
        )
    if table.label_means and incumbent.table.label_means and schema.task == incumbent.schema.task:
        if schema.classes:
            yield from _judge_class_shares(schema, table, incumbent, limits)
        elif schema.labels == incumbent.schema.labels:
            yield from _judge_label_scale(schema, table, incumbent.table)
    for name, now in columns.items():
        if before := incumbent.input_distributions.get(name):
            if name not in partial_columns:
                yield from _judge_missing(name, now, before, limits)
            # A short window holds few months, days or hours, and those wrap around to 1.
            if not has_time_column or min(len(now.edges), len(before.edges)) > _CALENDAR_VALUES:
                yield from _judge_unit(name, now, before)


def label_sizes(labels: Array) -> tuple[LabelSize, ...]:
    """Describes each of [rows, labels] by quantiles, which no heavy tail can move."""
    sizes = []
    for column in labels.T:
        values = column[column != 0].astype(np.float64)
        low, median, high = np.quantile(values if len(values) else [0], [0.1, 0.5, 0.9]).tolist()
        sizes.append(LabelSize(len(values), median, (high - low) / _DECILE_RANGE))
    return tuple(sizes)


def _judge_class_shares(
    schema: Schema, table: TableFacts, incumbent: Manifest, limits: Limits
) -> Iterator[Finding]:
    shares = dict(zip(schema.classes, table.label_means, strict=True))
    old_shares = dict(zip(incumbent.schema.classes, incumbent.table.label_means, strict=True))
    changes = [(1.0, "", 0.0, 0.0)]
    for name in shares | old_shares:
        now, before = shares.get(name, 0.0), old_shares.get(name, 0.0)
        noise = math.sqrt(
            now * (1 - now) / table.rows + before * (1 - before) / incumbent.table.rows
        )
        # Among many classes, a small one may come and go.
        matters = len(old_shares) == 2 or max(now, before) >= MIN_JUDGED_CLASS_SHARE
        if matters and abs(now - before) > _CLEAR_DEVIATIONS * noise:
            changes.append((math.exp(abs(logit(now) - logit(before))), name, now, before))
    ratio, name, now, before = max(changes)
    yield finding(
        "label_rate",
        sound=ratio <= limits.max_odds_ratio,
        value=ratio,
        limit=limits.max_odds_ratio,
        fault=f"{now:.1%} of rows are {name!r}, against {before:.1%} in the incumbent's table. "
        f"Labels may be flipped or not have arrived yet. {IF_RIGHT}",
    )


def _judge_label_scale(
    schema: Schema, table: TableFacts, incumbent: TableFacts
) -> Iterator[Finding]:
    has_sizes = bool(table.label_sizes and incumbent.label_sizes)
    now_sizes, old_sizes = (
        facts.label_sizes
        if has_sizes
        # A manifest of release 0.1 has only means and deviations.
        else [
            LabelSize(facts.rows, *each)
            for each in zip(facts.label_means, facts.label_spreads, strict=True)
        ]
        for facts in (table, incumbent)
    )
    for name, now, before in zip(schema.labels, now_sizes, old_sizes, strict=True):
        if not (now.rows and before.rows):
            continue
        # A label that is nearly always the same number has no spread but its size.
        spread, old_spread = (max(s.spread, abs(s.median) / 100, 1e-30) for s in (now, before))
        noise = _CLEAR_DEVIATIONS * math.sqrt(1 / now.rows + 1 / before.rows)
        shift = abs(now.median - before.median) / old_spread
        ratio = max(spread / old_spread, old_spread / spread)
        # One huge label moves a deviation, so with no quantiles the mean must have moved too.
        if not (now.spread and before.spread) or (not has_sizes and shift < MAX_LABEL_SHIFT / 2):
            ratio = 1
        # The finding shows whichever of the two is further past its limit.
        value, limit = max(
            (shift, MAX_LABEL_SHIFT + noise),
            (ratio, MAX_LABEL_SPREAD_RATIO * math.exp(2 * noise)),
            key=lambda pair: pair[0] / pair[1],
        )
        yield finding(
            "label_scale",
            sound=value <= limit,
            value=value,
            limit=limit,
            fault=f"{name!r} is typically {now.median:.4g}, give or take {now.spread:.4g}, against "
            f"{before.median:.4g} and {before.spread:.4g} in the incumbent's table. "
            f"Its unit may have changed. {IF_RIGHT}",
        )


def _judge_missing(
    name: str, now: Distribution, before: Distribution, limits: Limits
) -> Iterator[Finding]:
    """Yields faults only: a pass for each column would bury the other findings."""
    if not (now.rows and before.rows):
        return
    # A share's standard error is at most half of this root, so the limit is at least four of them.
    limit = max(limits.max_missing_rise, 2 * math.sqrt(1 / now.rows + 1 / before.rows))
    if (rise := now.missing - before.missing) > limit:
        message = (
            f"Column {name!r} is missing in {now.missing:.0%} of rows, against "
            f"{before.missing:.0%} in the incumbent's table. {IF_RIGHT}"
        )
        yield Finding("missing_rate", "refused", message, rise, limit)


def _judge_unit(name: str, now: Distribution, before: Distribution) -> Iterator[Finding]:
    median, old_median = now.quantile(0.5), before.quantile(0.5)
    # Only a median well clear of zero has a scale to compare.
    if before.quantile(0.25) * before.quantile(0.75) > 0 and median * old_median > 0:
        ratio = max(median / old_median, old_median / median)
        if ratio > MAX_SCALE_RATIO and not before.quantile(0.1) <= median <= before.quantile(0.9):
            message = (
                f"Column {name!r} has median {median:.4g}, against {old_median:.4g} in the "
                f"incumbent's table. Its unit may have changed. {IF_RIGHT}"
            )
            yield Finding("column_scale", "refused", message, ratio, MAX_SCALE_RATIO)


def judge_labels_by_incumbent(
    truth: Labelled, incumbent: Array, candidate: Array, recorded: float, *, has_its_inputs: bool
) -> Finding:
    """A model that was good does not fall to chance overnight unless the labels broke.

    Nor does it fall halfway, while a model that was trained on these labels does no better. That
    second test needs a random draw of rows, and all of the incumbent's inputs. `recorded` is the
    incumbent's correlation with its own night's labels.
    """
    agreement, kept = truth.agreement(incumbent), MIN_KEPT_CORRELATION
    # Noise is allowed for once, in the incumbent's fall. Twice would blind it on small tables.
    is_unlearnable = truth.agreement(candidate).mean() < MIN_LEARNED_CORRELATION * recorded
    if is_unlearnable and has_its_inputs and not truth.in_time_order:
        kept = MIN_LEARNED_CORRELATION
    now, limit = float(np.mean(agreement)), kept * recorded - 2 * truth.error(agreement)
    return finding(
        "label_meaning",
        sound=recorded <= 0 or not agreement.any() or now >= limit,
        value=now,
        limit=max(limit, -1),
        fault=f"The incumbent's predictions have correlation {now:.2f} with these labels, against "
        f"{recorded:.2f} with its own. The labels may be flipped, or joined to the wrong rows. "
        f"{IF_RIGHT}",
    )
