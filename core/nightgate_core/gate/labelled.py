"""Judges predictions against held-out labels, and against another version on the same rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array
from nightgate_core.statistics.estimates import EPSILON, auc, logit, standard_error, standardised
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import TableFacts
from nightgate_core.versions.verdict import Finding, finding

MAX_EXPORT_GAP = 1e-3  # Far above float32 rounding, far below any real fault.
MIN_ROWS_FOR_SPREAD = 20
MIN_SPREAD = 0.02  # In logits, or in standard deviations of the label.
MIN_JUDGED_CLASS_SHARE = 0.02  # With many classes, the mean of a rarer one says little.
# With less than this, failing to beat a constant shows only that the table is small.
MIN_ROWS_FOR_SKILL, MIN_MINORITY_ROWS = 200, 20
MIN_SKILL = 0.002  # A share of the constant guess's loss.
_CLEAR_DEVIATIONS = 4


@dataclass(frozen=True)
class Labelled:
    """Held-out labels. Predictions for them are [rows, classes] or [rows, labels]."""

    schema: Schema
    table: TableFacts
    labels: Array  # A class index for each row, or numbers as [rows, labels].
    weights: Array  # With mean 1.
    in_time_order: bool = False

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
        """For each row, already weighted."""
        if self.schema.classes:
            each = -np.log(predictions[self.targets].clip(EPSILON, 1))
        else:
            each = np.square((predictions - self.targets) / self.scales).mean(axis=1)
        weighted: Array = each * self.weights
        return weighted

    def agreement(self, predictions: Array) -> Array:
        """For each row. Its mean is the correlation of predictions and labels."""
        products: Array = (standardised(predictions) * standardised(self.targets)).mean(axis=1)
        return products

    def error(self, values: Array) -> float:
        return standard_error(values, in_time_order=self.in_time_order)

    def mean(self, table: Array) -> Array:
        means: Array = np.average(table, axis=0, weights=self.weights)
        return means


def metrics(truth: Labelled, predictions: Array) -> dict[str, float]:
    found = {"correlation": float(truth.agreement(predictions).mean())}
    if not truth.schema.classes:
        errors = predictions - truth.targets
        rmse, mae = np.sqrt(truth.mean(errors**2).mean()), truth.mean(np.abs(errors)).mean()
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
    yield _judge_skill(truth, predictions)


def _judge_mean(truth: Labelled, predictions: Array, max_gap: float) -> Finding:
    # AUC cannot see this fault: a shifted bias leaves the ranking as it was.
    classes, rows = truth.schema.classes, len(predictions)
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
    gaps[np.abs(predicted - observed) <= 4 * noise] = 0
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
    # A few rare positives make the loss noisy, while their correlation is far beyond chance.
    beyond_chance = truth.agreement(predictions).mean() * math.sqrt(len(losses))
    is_related = beyond_chance > _CLEAR_DEVIATIONS and not truth.in_time_order
    limit = constant - max(0 if is_related else 2 * noise, MIN_SKILL * constant)
    minority = len(losses) - (truth.targets.sum(axis=0).max() if truth.schema.classes else 0)
    is_small = len(losses) < MIN_ROWS_FOR_SKILL or minority < MIN_MINORITY_ROWS
    # A few days of rows can hide a real lead in their noise, so there it is enough to have one.
    is_unclear = is_small or (truth.in_time_order and loss < constant * (1 - 10 * MIN_SKILL))
    if is_unclear and limit <= loss <= constant + 3 * noise:
        return _too_few("skill", len(losses))
    return finding(
        "skill",
        sound=loss < limit,
        value=loss,
        limit=limit if math.isfinite(limit) else constant,
        fault=f"{truth.loss_name} is {loss:.4g}, no better than the {constant:.4g} of a constant "
        "guess. Check that the labels belong to their rows and that the model was trained.",
    )


def is_hard_period(truth: Labelled, candidate: Array, incumbent: Array) -> bool:
    """Whether a poor score on the latest rows is their doing, and not the candidate's.

    It is if the candidate predicts much as the incumbent does, and the labels look as usual.
    """
    observed, usual = truth.mean(truth.targets), np.array(truth.table.label_means)
    if truth.schema.classes:
        is_judged = (usual * len(candidate) >= MIN_MINORITY_ROWS) | (len(usual) == 2)
        gaps = (logit(observed) - logit(usual))[is_judged]
    else:
        gaps = (observed - usual) / truth.scales
    apart = np.square((candidate - incumbent) / truth.scales).mean()
    is_alike = apart < 0.25 * (incumbent / truth.scales).var(axis=0).mean()
    return bool(truth.in_time_order and is_alike and np.abs(gaps).max(initial=0) <= 1)


def judge_against(
    truth: Labelled, candidate: Array, other: Array, other_name: str, limits: Limits
) -> Finding:
    """Pairs the rows, so that the luck of which rows were held out cancels."""
    ours, theirs = truth.losses(candidate), truth.losses(other)
    loss, other_loss = float(ours.mean()), float(theirs.mean())
    lead = max(float(truth.constant_losses.mean()) - other_loss, 0.0)
    # For a regression, the share is of the error, and the loss is its square.
    allowed = other_loss * (1 if truth.schema.classes else 2 + limits.loss_margin)
    # Where the signal is weak, a share of the loss would be most of the lead over a constant.
    margin = limits.loss_margin * min(allowed, 2 * lead)
    noise = truth.error(ours - theirs)
    limit = other_loss + margin + 3 * noise
    if lead > other_loss:  # On a few rows, that allowance could swallow a strong model's lead.
        limit = min(limit, other_loss + margin + lead / 2 + noise)
    return finding(
        "incumbent",
        sound=loss <= limit,
        value=loss,
        limit=limit,
        fault=f"{truth.loss_name} is {loss:.4g}, against {other_loss:.4g} for {other_name} on the "
        f"same rows (limit {limit:.4g}). Look for what changed in the data or the settings.",
    )


def _too_few(check: str, rows: int) -> Finding:
    message = f"{rows} held-out rows are too few to judge the {check}."
    return Finding(check, "unverified", message, value=rows)
