"""Spots broken training data. A candidate wins on such data, so its score cannot show it."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.gate.labelled import Labelled
from nightgate_core.statistics.estimates import logit
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest, TableFacts
from nightgate_core.versions.verdict import Finding, finding

MAX_LABEL_SHIFT = 1.0  # Standard deviations.
MAX_LABEL_SPREAD_RATIO = 3.0
MAX_SCALE_RATIO = 8.0  # A change of unit, such as dollars to cents, is 10 or more.
MIN_KEPT_CORRELATION = 0.1  # A share of what the incumbent had on its own night.

_CALENDAR_VALUES = 31
_ADVICE = "If the data is right, promote this export."


def judge_data(
    schema: Schema,
    table: TableFacts,
    columns: Mapping[str, Distribution],
    earlier: Manifest,
    limits: Limits,
    *,
    in_time_order: bool,
) -> Iterator[Finding]:
    ratio = table.rows / max(earlier.table.rows, 1)
    if table.is_held_out == earlier.table.is_held_out:
        yield finding(
            "row_count",
            sound=ratio >= limits.min_row_ratio,
            value=ratio,
            limit=limits.min_row_ratio,
            fault=f"The table has {table.rows:,} rows, and the incumbent's had "
            f"{earlier.table.rows:,}. The file may be half uploaded. {_ADVICE}",
        )
    if table.label_means and earlier.table.label_means and schema.task == earlier.schema.task:
        if schema.classes:
            yield from _judge_class_shares(schema, table, earlier, limits)
        else:
            yield from _judge_label_scale(schema, table, earlier)
    for name, now in columns.items():
        if before := earlier.input_distributions.get(name):
            yield from _judge_missing(name, now, before, limits)
            # The latest rows hold few months, days or hours, and those wrap around to 1.
            if not in_time_order or min(len(now.edges), len(before.edges)) > _CALENDAR_VALUES:
                yield from _judge_unit(name, now, before)


def _judge_class_shares(
    schema: Schema, table: TableFacts, earlier: Manifest, limits: Limits
) -> Iterator[Finding]:
    shares = dict(zip(schema.classes, table.label_means, strict=True))
    earlier_shares = dict(zip(earlier.schema.classes, earlier.table.label_means, strict=True))
    changes = [(1.0, "", 0.0, 0.0)]
    for name in shares | earlier_shares:
        now, before = shares.get(name, 0.0), earlier_shares.get(name, 0.0)
        noise = math.sqrt(now * (1 - now) / table.rows + before * (1 - before) / earlier.table.rows)
        # Among many classes, a small one may come and go.
        matters = len(earlier_shares) == 2 or max(now, before) >= 0.02
        if matters and abs(now - before) > 4 * noise:
            changes.append((math.exp(abs(logit(now) - logit(before))), name, now, before))
    ratio, name, now, before = max(changes)
    yield finding(
        "label_rate",
        sound=ratio <= limits.max_odds_ratio,
        value=ratio,
        limit=limits.max_odds_ratio,
        fault=f"{now:.1%} of rows are {name!r}, against {before:.1%} in the incumbent's table. "
        f"Labels may be flipped or not have arrived yet. {_ADVICE}",
    )


def _judge_label_scale(schema: Schema, table: TableFacts, earlier: Manifest) -> Iterator[Finding]:
    if schema.labels != earlier.schema.labels:
        return
    for index, name in enumerate(schema.labels):
        mean, spread = table.label_means[index], table.label_spreads[index]
        old_mean, old_spread = earlier.table.label_means[index], earlier.table.label_spreads[index]
        if spread and old_spread:
            shift, ratio = abs(mean - old_mean) / old_spread, spread / old_spread
            yield finding(
                "label_scale",
                sound=shift <= MAX_LABEL_SHIFT and max(ratio, 1 / ratio) <= MAX_LABEL_SPREAD_RATIO,
                value=shift,
                limit=MAX_LABEL_SHIFT,
                fault=f"{name!r} has mean {mean:.4g} and deviation {spread:.4g}, against "
                f"{old_mean:.4g} and {old_spread:.4g} in the incumbent's table. "
                f"Its unit may have changed. {_ADVICE}",
            )


def _judge_missing(
    name: str, now: Distribution, before: Distribution, limits: Limits
) -> Iterator[Finding]:
    """Yields faults only: a pass for each column would bury the other findings."""
    if not (now.rows and before.rows):
        return
    limit = max(limits.max_missing_rise, 2 * math.sqrt(1 / now.rows + 1 / before.rows))
    if (rise := now.missing - before.missing) > limit:
        message = (
            f"Column {name!r} is missing in {now.missing:.0%} of rows, against "
            f"{before.missing:.0%} in the incumbent's table. {_ADVICE}"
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
                f"incumbent's table. Its unit may have changed. {_ADVICE}"
            )
            yield Finding("column_scale", "refused", message, ratio, MAX_SCALE_RATIO)


def judge_labels_by_incumbent(truth: Labelled, incumbent: Array, earlier: float) -> Finding:
    """A model that was good does not fall to chance overnight unless the labels broke."""
    agreement = truth.agreement(incumbent)
    now, limit = float(np.mean(agreement)), MIN_KEPT_CORRELATION * earlier
    return finding(
        "label_meaning",
        sound=earlier <= 0 or not agreement.any() or now + 2 * truth.error(agreement) >= limit,
        value=now,
        limit=limit,
        fault=f"The incumbent's predictions have correlation {now:.2f} with these labels, against "
        f"{earlier:.2f} with its own. The labels may be flipped or shuffled. {_ADVICE}",
    )
