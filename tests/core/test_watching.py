"""After the switch: each alarm both fires and stays quiet."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from nightgate_core.gate.pairs import Pairs, ReplayContext
from nightgate_core.gate.replay import judge_replay, waived_by_promotion
from nightgate_core.gate.rollback import RollbackJudge
from nightgate_core.versions.limits import Bounds, Limits


@pytest.fixture
def random():
    return np.random.default_rng(0)


def pairs(ours, theirs):
    return Pairs({"y": ours[:, None]}, {"y": theirs[:, None]})


def healthy(random, rows):
    theirs = random.normal(100, 20, rows)
    return theirs + random.normal(0, 2, rows), theirs


def judged(batches, **known):
    """The verdict after each batch."""
    judge = RollbackJudge(ReplayContext("version 1", Limits(), **known))
    for batch in batches:
        judge.add(batch if isinstance(batch, Pairs) else pairs(*batch))
        yield judge.verdict()


def rolls_back(baseline, batches, **known):
    verdicts = judged(itertools.chain([baseline], batches), **known)
    assert next(verdicts).status == "passed"
    return any(verdict.refused for verdict in verdicts)


def faulty(random, value, every, affected):
    for _ in range(affected // 50):
        ours, theirs = healthy(random, 50 * every)
        ours[::every] = value
        yield ours, theirs


@pytest.mark.parametrize("value", [np.nan, 0.0, np.linspace(1e4, 2e4, 50)])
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


@pytest.mark.parametrize("vouched", [False, True])
def test_no_later_segment_convicts_by_disagreement(random, vouched):
    def batches():
        for _ in range(30):
            ours, theirs = healthy(random, 500)
            yield 400 - ours, theirs

    assert not rolls_back(healthy(random, 500), batches(), vouched=vouched)


def test_rows_far_off_convict_only_an_unvouched_version_and_not_in_one_burst(random):
    def batches(count):
        return (
            (100 * ours, theirs) for ours, theirs in (healthy(random, 2000) for _ in range(count))
        )

    assert rolls_back(healthy(random, 500), batches(3))
    assert not rolls_back(healthy(random, 500), batches(1))
    assert not rolls_back(healthy(random, 500), batches(10), vouched=True)


def test_unknown_users_may_share_an_average_answer(random):
    assert not rolls_back(healthy(random, 500), faulty(random, 101.0, 1, 5000))


def test_unknown_users_may_come_first_or_outnumber_the_rest(random):
    def unknown(rows, answer=101.0):
        return np.full(rows, answer), healthy(random, rows)[1]

    def is_refused(*batches):
        return any(verdict.refused for verdict in judged(batches, vouched=True))

    assert not is_refused(unknown(25), healthy(random, 250), unknown(1000), unknown(1000))
    assert is_refused(unknown(250), unknown(250))
    assert is_refused(unknown(25, 0.0))


def test_what_passed_before_a_restart_stays_passed(random):
    odd = [(200 - ours, theirs) for ours, theirs in (healthy(random, 250) for _ in range(4))]
    assert any(verdict.refused for verdict in judged(odd))
    assert not any(v.refused for v in judged(odd, passed_before=frozenset({"relation"})))


def test_a_failed_request_and_its_retry_do_not_convict_a_version_with_no_other_traffic():
    statuses = [
        verdict.status for verdict in judged([Pairs({}, {}, failed=40, failed_requests=1)] * 5)
    ]
    assert statuses == ["unverified"] * 4 + ["refused"]


def test_a_promotion_over_a_bound_holds_on_live_rows(random):
    limits = Limits(bounds={"y": Bounds(max=200.0)})
    batch = pairs(*(np.array(healthy(random, 2000)) * [[1.9], [1]]))
    refusal = judge_replay([batch], context := ReplayContext("version 1", limits))
    for waived, is_refused in ((frozenset(), True), (waived_by_promotion(refusal.findings), False)):
        judge = RollbackJudge(replace(context, waived=waived))
        judge.add(batch)
        assert judge.verdict().refused == is_refused


def test_an_input_that_the_previous_version_ignores_may_explain_a_stuck_answer(random):
    assert not rolls_back(healthy(random, 500), faulty(random, 0.0, 1, 1000), reads_more=True)


def test_an_inverted_version_is_caught_once_real_rows_follow_a_probe(random):
    def inverted(spread):
        theirs = random.normal(100, spread, 300)
        return 200 - theirs, theirs

    statuses = [v.status for v in judged([*map(inverted, [0.01] * 50 + [20] * 2)])]
    assert statuses == ["unverified"] * 51 + ["refused"]


def test_invalid_requests_count_only_if_they_are_most_of_the_traffic(random):
    invalid = Pairs({}, {}, rejected=300)
    assert not rolls_back(healthy(random, 500), [invalid])
    assert rolls_back(healthy(random, 500), [invalid] * 3)


def test_two_versions_that_are_broken_alike_need_a_witness(random):
    def needs_witness(output, inputs):
        judge = RollbackJudge(ReplayContext("version 1", Limits()))
        judge.add(Pairs({"y": output}, {"y": output}, inputs={"x": inputs}))
        return judge.needs_witness

    varied = random.normal(size=(100, 8))
    probe = np.column_stack([np.ones((100, 7)), random.random(100)])
    assert needs_witness(np.full(100, np.nan), varied)
    assert needs_witness(np.full(100, 0.3), varied)
    assert not needs_witness(np.full(100, 0.3), probe)
    assert not needs_witness(random.random(100), varied)


def test_a_new_kind_of_row_on_which_both_move_does_not(random):
    def mixed():
        ours, theirs = healthy(random, 500)
        ours[::3], theirs[::3] = ours[::3] - 50, theirs[::3] + 70
        return ours, theirs

    assert not rolls_back(healthy(random, 500), (mixed() for _ in range(10)))
