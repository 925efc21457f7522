"""After the switch: each alarm both fires and stays quiet."""

import numpy as np
import pytest

from nightgate_core.gate.drift import DriftWindow
from nightgate_core.gate.replay import Pairs, ReplayContext
from nightgate_core.gate.rollback import RollbackJudge
from nightgate_core.statistics.distribution import describe
from nightgate_core.versions.limits import Limits


@pytest.fixture
def random():
    return np.random.default_rng(0)


def pairs(ours, theirs):
    return Pairs({"y": ours[:, None]}, {"y": theirs[:, None]})


def healthy(random, rows):
    theirs = random.normal(100, 20, rows)
    return theirs + random.normal(0, 2, rows), theirs


def rolls_back(baseline, batches):
    judge = RollbackJudge(ReplayContext("version 1", Limits()))
    assert judge.judge(pairs(*baseline)).status == "passed"
    return any(judge.judge(pairs(*batch)).refused for batch in batches)


def faulty(random, value, every, affected):
    for _ in range(affected // 50):
        ours, theirs = healthy(random, 50 * every)
        ours[::every] = value
        yield ours, theirs


@pytest.mark.parametrize("value", [np.nan, 100.0, np.linspace(1e4, 2e4, 50)])
@pytest.mark.parametrize("every", [1, 20, 200])
def test_a_thousand_affected_rows_roll_back_however_thinly_spread(random, value, every):
    assert rolls_back(healthy(random, 500), faulty(random, value, every, 1000))


@pytest.mark.parametrize(("every", "affected"), [(10, 150), (2000, 700)])
def test_a_few_odd_rows_do_not(random, every, affected):
    assert not rolls_back(healthy(random, 500), faulty(random, np.nan, every, affected))


def test_a_trees_leaves_are_not_taken_for_stuck_values(random):
    def leaves(centre, rows):
        theirs = random.normal(centre, 20, rows)
        return 20 * np.round((theirs + random.normal(0, 5, rows)) / 20), theirs

    ours, theirs = leaves(100, 500)
    early = ours < 140  # Later rows reach leaves that these never did.
    assert not rolls_back((ours[early], theirs[early]), (leaves(115, 1000) for _ in range(10)))


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_rows_that_upset_both_versions_do_not(random, share):
    def wild():
        ours, theirs = healthy(random, 1000)
        rows = int(1000 * share)
        ours[:rows], theirs[:rows] = random.normal(0, [[9000], [500]], (2, rows))
        order = random.permutation(1000)
        return ours[order], theirs[order]

    assert not rolls_back(healthy(random, 500), (wild() for _ in range(10)))


def test_rows_far_out_for_the_new_version_alone_do_unless_the_traffic_moved(random):
    def batches(move):
        for _ in range(10):
            ours, theirs = healthy(random, 500)
            ours[::10] += 200
            yield ours + move, theirs + move

    assert rolls_back(healthy(random, 500), batches(move=0))
    assert not rolls_back(healthy(random, 500), batches(move=20))


def test_a_new_kind_of_row_on_which_both_move_does_not(random):
    def mixed():
        ours, theirs = healthy(random, 500)
        ours[::3], theirs[::3] = ours[::3] - 50, theirs[::3] + 70
        return ours, theirs

    assert not rolls_back(healthy(random, 500), (mixed() for _ in range(10)))


def drifted(reference, live):
    window = DriftWindow({"x": describe(reference)})
    window.add({"x": live})
    return {name: found.part for name, found in window.drift(0.12).items() if found.drifted}


def test_a_million_rows_make_no_alarm_of_a_tiny_shift(random):
    assert drifted(random.normal(size=10**6), random.normal(0.01, size=10**6)) == {}


def test_half_a_deviation_is_reported(random):
    assert drifted(random.normal(size=1000), random.normal(0.5, size=2000)) == {"x": "shift"}


def test_drift_names_what_moved(random):
    words = random.choice(np.array(["a", "b"], object), 1000)
    numbers, is_odd = random.random(1000), random.random(1000) < 0.3
    assert drifted(words, np.where(is_odd, "new", words)) == {"x": "unseen or rare categories"}
    assert drifted(words, np.where(is_odd, "", words)) == {"x": "missing values"}
    assert drifted(numbers, np.where(is_odd, np.nan, numbers)) == {"x": "missing values"}
    assert drifted(numbers, np.where(is_odd, 7, numbers)) == {"x": "values out of range"}


def test_eight_rows_give_no_verdict(random):
    window = DriftWindow({"x": describe(random.normal(size=1000))})
    window.add({"x": np.array([50.0, 60.0] * 4)})
    assert (window.drift(0.12), window.collapsed()) == ({}, [])


@pytest.mark.parametrize("cells", [[np.nan] * 2, [3.0] * 2, [np.nan, 3.0]])
def test_an_empty_or_constant_reference_keeps_a_working_limit(cells):
    reference = np.array(cells * 500)
    assert drifted(reference, reference) == {}
    assert list(drifted(reference, np.full(1000, 4.0))) == ["x"]


def test_a_class_that_was_always_unlikely_has_not_collapsed(random):
    def outputs():
        return {"rare": random.random(500) * 1e-9, "usual": random.random(500)}

    window = DriftWindow({name: describe(cells) for name, cells in outputs().items()})
    window.add(outputs() | {"usual": np.full(500, 3e-5)})
    assert window.collapsed() == ["usual"]
