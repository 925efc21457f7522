"""Compares a candidate's loss with a reference's, which is the incumbent or the best before it."""

import math

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.labelled import MIN_MINORITY_ROWS, Labelled
from nightgate_core.statistics.estimates import logit
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding, finding

CHECK = "incumbent"
CLEAR_DEVIATIONS = 3  # An equally good candidate is this unlucky once in 700 nights.
# A reference has probably learned these rows if its loss on them is this far below its own record.
_SUSPECT_DEVIATIONS, _SUSPECT_SHARE = 2, 0.05
# Two models predict much the same if they differ by under half of the predictions' own deviation.
_MAX_ALIKE_VARIANCE = 0.25


def judge_against(
    truth: Labelled, candidate: Array, reference: Array, name: str, limits: Limits
) -> Finding:
    """Pairs the two models' losses row by row, so that the luck of the held-out rows cancels."""
    ours, theirs = truth.losses(candidate), truth.losses(reference)
    loss, their_loss = float(ours.mean()), float(theirs.mean())
    lead = max(float(truth.constant_losses.mean()) - their_loss, 0.0)
    # Where the signal is weak, a share of the loss would be most of the lead over a constant.
    margin = min(allowed_rise(truth, their_loss, limits), 2 * limits.loss_margin * lead)
    noise = truth.error(ours - theirs)
    limit = their_loss + margin + CLEAR_DEVIATIONS * noise
    if lead > their_loss:  # On a few rows, that allowance could swallow a strong model's lead.
        limit = min(limit, their_loss + margin + lead / 2 + noise)
    return finding(
        CHECK,
        sound=loss <= limit,
        value=loss,
        limit=limit,
        fault=f"{truth.loss_name} is {loss:.4g}, against {their_loss:.4g} for {name} on the "
        f"same rows (limit {limit:.4g}). Look for what changed in the data or the settings.",
    )


def allowed_rise(truth: Labelled, loss: float, limits: Limits) -> float:
    """For a regression, `loss_margin` is a share of the error, and the loss is its square."""
    return limits.loss_margin * loss * (1 if truth.schema.classes else 2 + limits.loss_margin)


def recorded_loss(reference: Manifest) -> float | None:
    """Its log loss or mean squared error on the rows that were held out on its own night."""
    metrics = reference.held_out_metrics or reference.metrics
    return rmse**2 if (rmse := metrics.get("rmse")) is not None else metrics.get("log_loss")


def recorded_correlation(reference: Manifest) -> float:
    """Its predictions' correlation with the labels of its own held-out rows, or 0 if unknown.

    For numbers it is by rank, unless the manifest is from release 0.1.
    """
    metrics = reference.held_out_metrics or reference.metrics
    return metrics.get("rank_correlation") or metrics.get("correlation") or 0.0


def seems_to_have_learned(truth: Labelled, reference: Array, recorded: float) -> bool:
    """Whether a reference does far better on these rows than it did on its own held-out ones."""
    losses = truth.unscaled_losses(reference)
    gap = recorded - float(losses.mean())
    return gap > max(_SUSPECT_DEVIATIONS * truth.error(losses), _SUSPECT_SHARE * recorded)


def judge_against_record(
    truth: Labelled, candidate: Array, recorded: float | None, name: str, limits: Limits
) -> Finding:
    """For a reference that has learned tonight's rows. Its own record can refuse, but not vouch."""
    unfair = f"{name} has probably learned the rows that are held out tonight"
    if recorded is not None:
        losses = truth.unscaled_losses(candidate)
        # The two losses are from different rows, so each brings its own noise.
        noise = math.sqrt(2) * truth.error(losses)
        limit = recorded + allowed_rise(truth, recorded, limits) + CLEAR_DEVIATIONS * noise
        if (loss := float(losses.mean())) > limit:
            message = (
                f"The held-out loss is {loss:.4g}, against {recorded:.4g} for {name} on its own "
                f"night (limit {limit:.4g}). Look for what changed in the data or the settings."
            )
            return Finding(CHECK, "refused", message, loss, limit)
    return Finding(CHECK, "unverified", f"The two could not be compared fairly, as {unfair}.")


def explained_share(truth: Labelled, predictions: Array) -> float:
    """The share of a constant guess's loss that the predictions remove. For numbers, by rank."""
    if truth.schema.classes:
        return float(1 - truth.losses(predictions).mean() / truth.constant_losses.mean())
    return max(float(truth.agreement(predictions).mean()), 0) ** 2


def is_hard_period(truth: Labelled, candidate: Array, incumbent: Array) -> bool:
    """Whether a poor score on one stretch of time is that stretch's doing, not the candidate's.

    It is if the candidate predicts much as the incumbent does, and the labels' mean is within one
    logit, or one standard deviation, of the table's.
    """
    observed, usual = truth.mean(truth.targets), np.array(truth.table.label_means)
    if truth.schema.classes:
        is_judged = (usual * len(candidate) >= MIN_MINORITY_ROWS) | (len(usual) == 2)
        gaps = (logit(observed) - logit(usual))[is_judged]
    else:
        gaps = (observed - usual) / truth.scales
    apart = np.square((candidate - incumbent) / truth.scales).mean()
    is_alike = apart < _MAX_ALIKE_VARIANCE * (incumbent / truth.scales).var(axis=0).mean()
    return bool(truth.in_time_order and is_alike and np.abs(gaps).max(initial=0) <= 1)
