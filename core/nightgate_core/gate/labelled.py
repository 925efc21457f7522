"""Judges one model's predictions against held-out labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.statistics.estimates import (
    EPSILON,
    auc,
    logit,
    ranks,
    standard_error,
    standardised,
)
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import TableFacts
from nightgate_core.versions.verdict import Finding, finding

MAX_EXPORT_GAP = 1e-3  # This is far above float32 rounding, and far below any real fault.
MIN_ROWS_FOR_SPREAD = 20  # Fewer rows may be alike by chance.
# In logits, or in standard deviations of the label. Predictions that vary less change no decision.
MIN_SPREAD = 0.02
MIN_JUDGED_CLASS_SHARE = 0.02  # With many classes, the mean of a rarer one says little.
# With less than this, failing to beat a constant shows only that the table is small.
MIN_ROWS_FOR_SKILL, MIN_MINORITY_ROWS = 200, 20
# With fewer rows outside the largest class, a model that always gives that class looks right.
MIN_ROWS_OF_OTHER_CLASSES = 3
# The share of a constant guess's loss that a model must remove. A well-placed constant can gain a
# little by luck, but not this much.
MIN_SKILL = 0.002
_CLEAR_DEVIATIONS = 4  # Chance goes this far once in 30,000 nights.
_LIKELY_DEVIATIONS = 3  # And this far once in 700.


@dataclass(frozen=True)
class Labelled:
    """Held-out labels, and the losses and errors of predictions for them.

    Predictions are always [rows, classes] or [rows, labels].
    """

    schema: Schema
    table: TableFacts
    labels: Array  # A class index for each row, or numbers as [rows, labels].
    weights: Array  # Their mean is 1.
    in_time_order: bool = False  # Whether the rows are one stretch of time, and not a random draw.
    groups: Array | None = None  # A key for each row. Rows with the same key count as one witness.

    @staticmethod
    def of(
        schema: Schema,
        table: TableFacts,
        labels: Array,
        weights: Array | None,
        *,
        in_time_order: bool = False,
        groups: Array | None = None,
    ) -> "Labelled":
        weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
        return Labelled(schema, table, labels, weights, in_time_order, groups)

    def only(self, rows: Array) -> "Labelled":
        groups = None if self.groups is None else self.groups[rows]
        return Labelled.of(
            self.schema,
            self.table,
            self.labels[rows],
            self.weights[rows],
            in_time_order=self.in_time_order,
            groups=groups,
        )

    @cached_property
    def _group_of_row(self) -> Array:
        if self.groups is None:
            return np.arange(len(self.labels))
        return np.unique(self.groups, return_inverse=True)[1]

    @property
    def independent_rows(self) -> int:
        return int(self._group_of_row.max()) + 1

    @property
    def minority_rows(self) -> int:
        """The independent rows outside the largest class. For a regression, that is all of them."""
        if not self.schema.classes:
            return self.independent_rows
        is_minority = self.labels != np.bincount(self.labels).argmax()
        return len(np.unique(self._group_of_row[is_minority]))

    @property
    def is_small(self) -> bool:
        return self.independent_rows < MIN_ROWS_FOR_SKILL or self.minority_rows < MIN_MINORITY_ROWS

    @cached_property
    def targets(self) -> Array:
        if not self.schema.classes:
            return self.labels.reshape(len(self.labels), -1).astype(np.float64)
        return np.equal.outer(self.labels, np.arange(len(self.schema.classes)))

    @cached_property
    def scales(self) -> Array:
        spreads = np.array(self.table.label_spreads or 1.0)
        return np.where(spreads > 0, spreads, 1.0)

    @cached_property
    def constant_losses(self) -> Array:
        return self.losses(np.broadcast_to(self.table.label_means, self.targets.shape))

    @property
    def loss_name(self) -> str:
        return "Log loss" if self.schema.classes else "Scaled squared error"

    def losses(self, predictions: Array) -> Array:
        """The weighted loss of each row."""
        if self.schema.classes:
            each = -np.log(predictions[self.targets].clip(EPSILON, 1))
        else:
            each = np.square((predictions - self.targets) / self.scales).mean(axis=1)
        weighted: Array = each * self.weights
        return weighted

    def unscaled_losses(self, predictions: Array) -> Array:
        """As `losses`, but in the label's own unit, so that other nights can be compared."""
        if self.schema.classes:
            return self.losses(predictions)
        return np.asarray(np.square(predictions - self.targets).mean(axis=1) * self.weights)

    def agreement(self, predictions: Array) -> Array:
        return agreement(predictions, self.targets, by_rank=not self.schema.classes)

    def error(self, values: Array) -> float:
        """The standard error of the mean of one value for each row."""
        if self.groups is None:
            return standard_error(values, in_time_order=self.in_time_order)
        totals = np.bincount(self._group_of_row, values - values.mean())
        return standard_error(totals) * len(totals) / len(values)

    def mean(self, table: Array) -> Array:
        means: Array = np.average(table, axis=0, weights=self.weights)
        return means


def agreement(predictions: Array, targets: Array, *, by_rank: bool = False) -> Array:
    """A value for each row, whose mean is the correlation of predictions and labels.

    By rank, a few huge labels cannot decide it.
    """
    if by_rank:
        predictions, targets = (np.apply_along_axis(ranks, 0, t) for t in (predictions, targets))
    products: Array = (standardised(predictions) * standardised(targets)).mean(axis=1)
    return products


def metrics(truth: Labelled, predictions: Array) -> dict[str, float]:
    found = {"correlation": float(agreement(predictions, truth.targets).mean())}
    if not truth.schema.classes:
        errors = predictions - truth.targets
        rmse, mae = np.sqrt(truth.mean(errors**2).mean()), truth.mean(np.abs(errors)).mean()
        found["rank_correlation"] = float(truth.agreement(predictions).mean())
        return {"rmse": float(rmse), "mae": float(mae)} | found
    found = {
        "log_loss": float(truth.losses(predictions).mean()),
        "accuracy": float(truth.mean(predictions.argmax(axis=1) == truth.labels)),
    } | found
    if len(truth.schema.classes) == 2:
        return {"auc": auc(predictions[:, 1], truth.labels == 1, truth.weights)} | found
    return found


def judge_reproduction(exported: Array, trained: Array) -> Finding:
    trained = trained.reshape(exported.shape)
    scale = np.maximum(np.abs(trained).mean(axis=0), EPSILON).max()
    gap = float(np.abs(exported - trained).max() / scale)
    return finding(
        "reproduction",
        sound=gap <= MAX_EXPORT_GAP,
        value=gap,
        limit=MAX_EXPORT_GAP,
        fault=f"The reloaded export differs from the trained model by up to {gap:.3g} of a typical "
        f"prediction (limit {MAX_EXPORT_GAP}). Check its weights and its scaling.",
    )


def judge_finite(predictions: Array) -> Finding:
    broken = int((~np.isfinite(predictions)).any(axis=1).sum())
    return finding(
        "finite",
        sound=broken == 0,
        value=broken,
        limit=0,
        fault=f"{broken} of {len(predictions)} held-out rows get NaN or infinity. "
        "Check the handling of missing and extreme values.",
    )


def judge_spread(predictions: Array, scales: Array | None) -> Finding:
    """`scales` is each column's natural size, or None for probabilities."""
    if len(predictions) < MIN_ROWS_FOR_SPREAD:
        return _too_few("spread", len(predictions))
    scaled = logit(predictions) if scales is None else predictions / scales
    spread = float(scaled.std(axis=0).max())
    return finding(
        "spread",
        sound=spread >= MIN_SPREAD,
        value=spread,
        limit=MIN_SPREAD,
        fault=f"Every row gets about the same prediction, {predictions[:, -1].mean():.3g} (spread "
        f"{spread:.2g}, minimum {MIN_SPREAD}). Check that the export holds the trained weights.",
    )


def judge_labelled(truth: Labelled, predictions: Array, limits: Limits) -> Iterator[Finding]:
    yield judge_spread(predictions, None if truth.schema.classes else truth.scales)
    yield _judge_mean(truth, predictions, limits.max_mean_gap)
    skill = _judge_skill(truth, predictions)
    if skill.status != "refused" and truth.minority_rows < MIN_ROWS_OF_OTHER_CLASSES:
        message = "Nearly all held-out rows have the same label, so they cannot vouch for it."
        skill = Finding(
            "skill", "unverified", message, truth.minority_rows, MIN_ROWS_OF_OTHER_CLASSES
        )
    yield skill


def _judge_mean(truth: Labelled, predictions: Array, max_gap: float) -> Finding:
    # AUC cannot see this fault: a shifted bias leaves the ranking as it was.
    classes, rows = truth.schema.classes, truth.independent_rows
    predicted, observed = truth.mean(predictions), truth.mean(truth.targets)
    residuals = (truth.targets - predictions) * truth.weights[:, None]
    noise = np.array([truth.error(column) for column in residuals.T])
    # The latest rows may differ from the table as a whole. Matching either is sound.
    references = np.array([observed, truth.table.label_means])
    if classes:
        gaps = np.abs(logit(predicted) - logit(references)).min(axis=0)
        noise = np.maximum(noise, np.sqrt(truth.mean(predictions * (1 - predictions)) / rows))
        if len(classes) > 2:
            gaps[np.maximum(predicted, observed) < MIN_JUDGED_CLASS_SHARE] = 0
    else:
        gaps = np.abs(predicted - references).min(axis=0) / truth.scales
    gaps[np.abs(predicted - observed) <= _CLEAR_DEVIATIONS * noise] = 0
    worst = 1 if len(classes) == 2 else int(gaps.argmax())
    subject = (
        f"for {classes[worst]!r} is {predicted[worst]:.3g}, but {observed[worst]:.1%} of held-out "
        "rows have that class"
        if classes
        else f"is {predicted[worst]:.4g}, but {truth.schema.labels[worst]!r} averages "
        f"{observed[worst]:.4g}"
    )
    unit = "logits" if classes else "standard deviations"
    return finding(
        "mean",
        sound=gaps[worst] <= max_gap,
        value=gaps[worst],
        limit=max_gap,
        fault=f"The mean prediction {subject} (a gap of {gaps[worst]:.2g} {unit}, limit "
        f"{max_gap}). Check the bias, the scaling and the learning rate.",
    )


def _judge_skill(truth: Labelled, predictions: Array) -> Finding:
    losses, constant = truth.losses(predictions), float(truth.constant_losses.mean())
    loss, noise = float(losses.mean()), truth.error(truth.constant_losses - losses)
    # A few rare positives or huge labels make the loss noisy. If predictions and labels are related
    # far beyond chance, the lead over a constant need not be clear of that noise.
    beyond_chance = truth.agreement(predictions).mean() * math.sqrt(truth.independent_rows)
    is_related = beyond_chance > _CLEAR_DEVIATIONS and not truth.in_time_order
    limit = constant - max(0 if is_related else 2 * noise, MIN_SKILL * constant)
    # A few days of rows can hide a real lead in their noise, so there it is enough to have one.
    has_lead = truth.in_time_order and loss < constant * (1 - 10 * MIN_SKILL)
    # So can a few hundred rows, if the inputs say little. That leaves a doubt, and shows no fault.
    has_lead |= beyond_chance > _LIKELY_DEVIATIONS and loss < constant * (1 - MIN_SKILL)
    if (truth.is_small or is_related or has_lead) and limit <= loss <= constant + 3 * noise:
        return _too_few("skill", truth.independent_rows)
    return finding(
        "skill",
        sound=loss < limit,
        value=loss,
        limit=limit if math.isfinite(limit) else constant,
        fault=f"{truth.loss_name} is {loss:.4g}, no better than the {constant:.4g} of a constant "
        "guess. Check that the labels belong to their rows and that the model was trained.",
    )


def judge_backtest(truth: Labelled, predictions: Array, description: str) -> Finding:
    """The backtest's rows may be an unusual few, so they can raise a doubt, but never refuse."""
    losses, constant = truth.losses(predictions), float(truth.constant_losses.mean())
    loss, limit = float(losses.mean()), constant + 3 * truth.error(truth.constant_losses - losses)
    if loss <= limit:
        return Finding("backtest", "passed", "", loss, limit)
    message = (
        f"On rows {description}, which a second fit left out, {truth.loss_name.lower()} is "
        f"{loss:.4g}, worse than the {constant:.4g} of a constant guess."
    )
    return Finding("backtest", "unverified", message, loss, limit)


def _too_few(check: str, rows: int) -> Finding:
    message = f"{rows} held-out rows are too few to judge the {check}."
    return Finding(check, "unverified", message, value=rows)
