"""The figures are right, and each check on them both fires and stays quiet."""

import numpy as np
import pytest

from nightgate_core.data.schema import Schema
from nightgate_core.gate import scores
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.slices import judge_decisions, judge_slices, segments_of
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import TableFacts
from nightgate_core.versions.quality import Threshold

BINARY = Schema((), "classification", ("churned",), ("no", "yes"))
NUMBER = Schema((), "regression", ("spend",))


def labelled(labels, schema=BINARY):
    return Labelled.of(schema, TableFacts(len(labels), (0.5, 0.5)), np.asarray(labels), None)


def chances(logits):
    positive = 1 / (1 + np.exp(-logits))
    return np.column_stack([1 - positive, positive])


def night(seed, rows=4000):
    """Labels, and the logits of two models that are equally good."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, rows)
    truth = labelled((random.logistic(size=rows) < logits).astype(int))
    return truth, logits + random.normal(0, 0.4, rows), logits + random.normal(0, 0.4, rows)


@pytest.mark.parametrize(
    ("threshold", "precision", "recall"),
    [
        ((0.5, "yes"), 2 / 3, 1),
        ((0.8, "yes"), 1, 0.5),
        ((0.95, "yes"), None, 0),
        ((0.6, "no"), 1, 2 / 3),
    ],
)
def test_precision_and_recall(threshold, precision, recall):
    positive = np.array([0.1, 0.2, 0.7, 0.5, 0.9])
    predictions = np.column_stack([1 - positive, positive])
    found = scores.score(labelled([0, 0, 0, 1, 1]), predictions, Threshold(*threshold)).metrics
    assert (found["precision"], found["recall"]) == pytest.approx((precision, recall))


def test_margins_cover_the_truth_19_times_in_20():
    covered = np.zeros(2)
    for seed in range(400):
        random = np.random.default_rng(seed)
        labels = random.normal(0, 3, (500, 1))
        truth, exact, noisy = labelled(labels, NUMBER), 0 * labels, random.normal(0, 4, (500, 1))
        one, two = scores.score(truth, exact), scores.difference(truth, noisy, exact)
        gaps = one.metrics["rmse"] - 3, two.candidate - two.incumbent - (5 - 3)
        covered += np.abs(gaps) <= (one.margin, two.margin)
    assert covered / 400 == pytest.approx([0.95, 0.95], abs=0.03)


def test_calibration_shows_overconfidence():
    truth, logits, _ = night(0, 20_000)
    sound, bold = (scores.calibration(truth, chances(k * logits), None) for k in (1, 3))
    assert [each.rows for each in sound] == [2000] * 10
    assert max(abs(each.predicted - each.observed) for each in sound) < 0.04
    assert bold[7].predicted > bold[7].observed + 0.1


@pytest.mark.parametrize(
    ("cells", "sizes"),
    [
        (
            np.array(["Oslo", "OSLO", "Oslo", "", "Rome"], object),
            {"(missing)": 1, "Oslo": 3, "Rome": 1},
        ),
        (np.array(["10", "9", "9.0", "9", ""], object), {"9": 3, "10": 1, "(missing)": 1}),
        (np.array([0.1, 2, np.nan, 2], np.float32), {"0.1": 1, "2": 2, "(missing)": 1}),
        (np.arange(100.0), {f"{low} to {low + 19}": 20 for low in range(0, 100, 20)}),
    ],
)
def test_segments(cells, sizes):
    assert [(name, len(rows)) for name, rows in segments_of(cells).items()] == list(sizes.items())


def test_a_segment_that_is_clearly_worse_is_refused_and_noise_is_not():
    slices = {"shop": segments_of(np.arange(4000.0) % 20)}
    for seed in range(50):
        truth, ours, theirs = night(seed)
        (found,) = judge_slices(truth, chances(ours), chances(theirs), slices, "it", Limits())
        assert found.status == "passed"
        ours[7::20] *= -1
        (found,) = judge_slices(truth, chances(ours), chances(theirs), slices, "it", Limits())
        assert found.status == "refused"
        assert "where 'shop' is '7'" in found.message


def test_segments_that_are_all_too_small_are_no_pass():
    truth, ours, theirs = night(0, 100)
    slices = {"shop": segments_of(np.arange(100.0) % 10)}
    (found,) = judge_slices(truth, chances(ours), chances(theirs), slices, "it", Limits())
    assert found.status == "unverified"


@pytest.mark.parametrize(("confidence", "status"), [(1, "passed"), (0.4, "refused")])
def test_decisions_at_a_threshold(confidence, status):
    truth, ours, theirs = night(0)
    models = chances(confidence * ours), chances(theirs)
    assert judge_decisions(truth, *models, Threshold(0.85, "yes"), "it", Limits()).status == status
