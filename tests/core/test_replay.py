"""Comparing a candidate with the incumbent on the same rows."""

import numpy as np
import pytest

from nightgate_core.data.schema import Schema
from nightgate_core.gate.labelled import Labelled, judge_labelled
from nightgate_core.gate.pairs import Pairs, ReplayContext
from nightgate_core.gate.reference import judge_against
from nightgate_core.gate.replay import judge_replay
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import TableFacts

RANDOM = np.random.default_rng(0)
LOGITS, NOISE = RANDOM.normal(0, 2, (2, 1000, 30))


def refusals(ours, theirs, **known):
    verdict = judge_replay(
        [Pairs({"y": ours}, {"y": theirs})], ReplayContext("version 1", Limits(), **known)
    )
    return {found.check for found in verdict.findings if found.status == "refused"}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 3, 30])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_large_shift_of_one_class_is_refused_and_a_small_one_passes(classes, sign):
    logits, last = LOGITS[:, :classes], sign * np.eye(classes)[-1]
    retrained = logits + 0.1 * NOISE[:, :classes]
    assert "shift" in refusals(softmax(retrained + 4.1 * last), softmax(logits))
    assert not refusals(softmax(retrained + 0.9 * last), softmax(logits))
    assert not refusals(softmax(2 * retrained), softmax(logits))


def test_a_shift_shows_in_a_model_so_confident_that_its_mean_stays():
    logits = np.sign(LOGITS[:, :1]) * 8 + NOISE[:, :1] / 4
    ours, sharper, theirs = (1 / (1 + np.exp(-z)) for z in (logits + 5, logits * 1.5, logits / 1.1))
    assert "shift" in refusals(ours, theirs)
    assert "shift" not in refusals(sharper, theirs)


def test_a_shift_among_classes_shows_where_it_changes_no_winner():
    logits = 12 * np.eye(3)[np.arange(1000) % 3] + NOISE[:, :3] / 4
    retrained = logits + NOISE[:, 3:6] / 8
    assert refusals(softmax(retrained + np.array([0, 0, 5])), softmax(logits)) == {"shift"}
    assert not refusals(softmax(retrained / 2), softmax(logits))


def test_a_forest_with_exact_zeros_may_replace_another_or_a_network():
    logits = 2 * LOGITS[:, :3] + [6, 0, 0]
    coarse, fine = (np.round(softmax(logits) * trees) for trees in (10, 100))
    coarse, fine = (votes / votes.sum(axis=1, keepdims=True) for votes in (coarse, fine))
    assert not refusals(coarse, fine) | refusals(fine, coarse) | refusals(fine, softmax(logits))


def test_a_chance_resemblance_is_refused_and_a_simpler_or_richer_model_passes():
    simple, extra, unrelated = LOGITS[:, :1], LOGITS[:, 1:2], NOISE[:, :1]
    assert not refusals(simple, simple + extra)
    assert not refusals(simple + 2 * extra, simple)
    assert refusals(0.4 * simple + unrelated, simple) == {"relation"}


@pytest.mark.parametrize("wrong", [LOGITS[:, :3], 100 * softmax(LOGITS[:, :3])])
def test_labels_do_not_excuse_an_output_that_is_no_longer_probabilities(wrong):
    assert refusals(wrong, softmax(LOGITS[:, :3]), vouched=True) == {"probabilities"}


def test_labels_excuse_disagreement_but_not_a_collapse():
    theirs = softmax(LOGITS[:, :2])
    assert refusals(1 - theirs, theirs) == {"relation"}
    assert not refusals(1 - theirs, theirs, vouched=True)
    assert refusals(0 * theirs + 0.5, theirs, vouched=True) == {"collapse"}


def test_noise_on_a_few_labels_does_not_excuse_the_loss_of_a_strong_lead():
    labels = LOGITS[:20, :1] / 2
    schema, facts = Schema((), "regression", ("y",)), TableFacts(200, (0.0,), (1.0,))
    truth = Labelled(schema, facts, labels, np.ones(20))
    errors = np.array([[2.2]] * 5 + [[0.1]] * 15)  # Under three standard errors from the other.

    def status(candidate):
        return judge_against(truth, candidate, labels + 0.1, "version 1", Limits()).status

    assert (status(labels + errors), status(labels + errors / 3)) == ("refused", "passed")


def test_a_sound_model_of_rare_events_shows_its_skill_and_a_shuffled_one_does_not():
    def status(seed, order):
        random = np.random.default_rng(seed)
        chances = 1 / (1 + np.exp(5.4 - 1.3 * random.normal(size=2500)))
        labels = (random.random(2500) < chances).astype(int)
        schema = Schema((), "classification", ("y",), ("no", "yes"))
        truth = Labelled(schema, TableFacts(25_000, (0.99, 0.01)), labels[order], np.ones(2500))
        found = judge_labelled(truth, np.column_stack([1 - chances, chances]), Limits())
        return {finding.check: finding.status for finding in found}["skill"]

    assert sum(status(seed, slice(None)) == "refused" for seed in range(100)) <= 3
    assert all(status(seed, slice(None, None, -1)) != "passed" for seed in range(100))


def test_a_model_of_rare_events_has_not_collapsed():
    ours, theirs = (np.exp(LOGITS[:, :1] / 2 + size * NOISE[:, :1] - 8) for size in (0.1, 0))
    assert not refusals(ours, theirs)
    assert "collapse" in refusals(0 * ours + ours.mean(), theirs)
