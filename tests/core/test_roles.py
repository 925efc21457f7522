"""What each output is taken to be, and how that decides what counts as a fault."""

import numpy as np
import pytest

from nightgate_core.data.schema import Schema
from nightgate_core.gate.pairs import Pairs, ReplayContext, join_pairs
from nightgate_core.gate.replay import judge_replay
from nightgate_core.gate.roles import infer_role
from nightgate_core.statistics.distribution import describe
from nightgate_core.versions.limits import Limits, Output

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 12))
WEIGHTS, OTHER = RANDOM.normal(size=(2, 12, 10))
LOGITS, RETRAINED, UNRELATED = X @ WEIGHTS, X @ (WEIGHTS + 0.1 * OTHER), X @ OTHER
SWAPPED = RETRAINED[:, [1, 0, *range(2, 10)]]
FORECASTS = 100 + 20 * X[:, :1] + LOGITS[:, :7] / 4
RANKED = np.argsort(-LOGITS)[:, :5]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def masked(logits):
    return np.where(np.arange(10) == 0, -np.inf, logits)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@pytest.mark.parametrize(
    ("name", "output", "role"),
    [
        ("output_0", softmax(LOGITS), "probabilities"),
        ("y", sigmoid(LOGITS[:, 0]), "probabilities"),
        ("tag_probs", sigmoid(LOGITS), "probabilities"),
        ("startLogits", LOGITS, "logits"),
        ("score", LOGITS[:, :1], "scores"),
        ("y", 100 + LOGITS[:, 0], "quantity"),
        ("credit_score", 600 + 30 * LOGITS[:, 0], "quantity"),
        ("z_mean", LOGITS, "embedding"),
        ("values", -np.sort(-LOGITS), "scores"),
        ("price", sigmoid(LOGITS[:, 0]), "quantity"),
        ("output_0", LOGITS, "embedding"),
        ("pooled_output", sigmoid(LOGITS), "embedding"),
        ("output_0", -np.sort(-LOGITS), "scores"),
        ("output_1", RANKED, "ids"),
        ("item_ids", LOGITS.argmax(1), "ids"),
        ("output_0", LOGITS.argmax(1), "classes"),
        ("output_0", np.where(X[:, 0] > 0, b"yes", b"no").astype(object), "classes"),
        ("output_0", np.arange(400) + 9_000_000, "ids"),
    ],
)
def test_a_role_is_inferred(name, output, role):
    assert infer_role(name, output) == role


def test_a_manifest_says_whether_numbers_from_0_to_1_are_probabilities():
    shares = sigmoid(LOGITS[:, 0])
    assert infer_role("y", shares, Schema((), "regression", ("share",))) == "quantity"
    classes = Schema((), "classification", ("y",), ("a", "b"))
    assert infer_role("y", shares, classes) == "probabilities"
    assert infer_role("y", LOGITS[:, 0], classes) == "logits"


def verdict(*periods, limits=None, **known):
    return judge_replay(periods, ReplayContext("version 1", limits or Limits(), **known))


def refusals(name, ours, theirs, **known):
    findings = verdict(Pairs({name: ours}, {name: theirs}), **known).findings
    return {found.check for found in findings if found.status == "refused"}


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("p", softmax(0.1 * RETRAINED), softmax(2 * LOGITS)),
        ("p", softmax(1.5 * RETRAINED), softmax(0.2 * LOGITS)),
        ("p", sigmoid(0.3 * (RETRAINED[:, 0] - 8)), sigmoid(LOGITS[:, 0] - 8)),
        ("logits", 0.2 * RETRAINED + 50, LOGITS),
        ("output_0", 0.2 * RETRAINED, LOGITS),
        ("output_0", 30 * UNRELATED, LOGITS),
        ("score", LOGITS[:, 0] + 2.5 * UNRELATED[:, 0], LOGITS[:, 0]),
        ("logits", 0.1 * (LOGITS + UNRELATED), LOGITS),
        ("y", 100 + LOGITS[:, 0], np.zeros(400)),
        ("y", 5 * RETRAINED[:, 0], LOGITS[:, 0]),
        ("output_1", np.argsort(UNRELATED)[:, :5] + 9_000_000, RANKED),
    ],
)
def test_confidence_embeddings_and_ids_may_change(name, ours, theirs):
    assert verdict(Pairs({name: ours}, {name: theirs})).status == "passed"


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "check"),
    [
        ("p", softmax(SWAPPED), softmax(LOGITS), "order"),
        ("logits", SWAPPED, LOGITS, "order"),
        ("output_0", np.roll(RETRAINED, 1, 1), LOGITS, "order"),
        ("logits", SWAPPED.reshape(100, 4, 10), LOGITS.reshape(100, 4, 10), "order"),
        ("tags", SWAPPED.argmax(1).reshape(100, 4), LOGITS.argmax(1).reshape(100, 4), "order"),
        ("y", 100 * RETRAINED[:, 0], LOGITS[:, 0], "scale"),
        ("logits", UNRELATED, LOGITS, "relation"),
        ("output_0", RETRAINED[:, 1::-1], LOGITS[:, :2], "relation"),
        ("score", -RETRAINED[:, 0], LOGITS[:, 0], "relation"),
        ("output_0", 100 * FORECASTS, FORECASTS, "scale"),
        ("logits", masked(np.roll(RETRAINED, 1, 1)), masked(LOGITS), "order"),
    ],
)
def test_gross_disagreement_refuses_only_what_no_labels_vouch_for(name, ours, theirs, check):
    assert check in refusals(name, ours, theirs)
    assert not refusals(name, ours, theirs, vouched=True)


def test_a_role_in_the_limits_overrides_the_guess():
    def as_role(role):
        return refusals("e", UNRELATED, LOGITS, limits=Limits(outputs={"e": Output(role)}))

    assert "relation" in as_role("logits")
    assert not as_role("embedding")
    ignored = Limits(outputs={"e": Output("ignore")})
    assert not refusals("e", LOGITS * np.nan, LOGITS, limits=ignored)


def test_one_top_k_for_everyone_is_a_collapse_however_k_varies():
    requests = [
        Pairs({"ids": RANKED[None, 0, :k]}, {"ids": row[None, :k]})
        for row, k in zip(RANKED, RANDOM.integers(2, 6, len(RANKED)), strict=True)
    ]
    assert "is the same for 100%" in verdict(join_pairs(requests), vouched=True).reason


def test_answers_whose_length_the_model_chooses_are_compared_as_far_as_both_go():
    def requests(ours, theirs):
        return join_pairs([Pairs({"y": ours()}, {"y": theirs()}) for _ in range(60)])

    def tokens(shortest):
        return lambda: RANDOM.integers(0, 999, (1, RANDOM.integers(shortest, 20)))

    assert verdict(requests(tokens(9), tokens(3))).status == "passed"
    boxes = requests(
        lambda: np.zeros((1, 1, 4)), lambda: RANDOM.random((1, RANDOM.integers(2, 9), 4))
    )
    assert verdict(boxes).refused


def test_one_label_for_every_row_is_refused_unless_the_probabilities_explain_it():
    def is_refused(ours, labels, theirs):
        their_outputs = {"p": sigmoid(theirs), "label": (theirs > 0).astype(int)}
        return verdict(Pairs({"p": sigmoid(ours), "label": labels}, their_outputs)).refused

    logits, zeros = LOGITS[:, 0] / LOGITS[:, 0].std() / 2, np.zeros(400, int)
    assert is_refused(logits, zeros, logits)
    assert not is_refused(logits - 2, zeros, logits)


def period(ours, theirs):
    return Pairs({"p": sigmoid(ours)}, {"p": sigmoid(theirs)})


def test_the_majority_of_the_periods_that_vary_decides():
    sound, inverted = period(RETRAINED[:, 0], LOGITS[:, 0]), period(-LOGITS[:, 0], LOGITS[:, 0])
    probe = period(-LOGITS[:, 0] / 1000, LOGITS[:, 0] / 1000)
    assert verdict(sound, inverted, sound).status == "passed"
    assert verdict(sound, inverted).status == "unverified"
    assert verdict(probe, probe, inverted, probe).status == "refused"
    assert "varies too little" in verdict(probe, probe).reason


def test_invented_inputs_are_no_evidence():
    flat = Pairs({"y": np.ones(400)}, {"y": 9 + LOGITS[:, 0]}, is_invented=True)
    assert verdict(flat).status == "unverified"


@pytest.mark.parametrize(
    ("seconds", "is_refused"), [((0.1, 0.01), True), ((0.05, 0.01), False), ((5e-3, 1e-4), False)]
)
def test_only_a_gross_and_noticeable_slowdown_is_refused(seconds, is_refused):
    pairs = Pairs({"y": RETRAINED[:, 0]}, {"y": LOGITS[:, 0]}, seconds=seconds)
    assert verdict(pairs, vouched=True).refused == is_refused


def test_a_vouched_version_must_agree_with_its_own_held_out_outputs():
    def status(live_inputs):
        known = {
            "held_out_inputs": {"x": describe(X[:, 0])},
            "held_out_outputs": {"p": describe(sigmoid(LOGITS[:, 0] / 3))},
        }
        ours, theirs = sigmoid(LOGITS[:, 0] / 3 - 9), sigmoid(LOGITS[:, 0] / 3)
        pairs = Pairs({"p": ours}, {"p": theirs}, inputs={"x": live_inputs})
        return verdict(pairs, vouched=True, **known).status

    assert (status(X[:, 1]), status(X[:, 1] + 3)) == ("refused", "passed")
