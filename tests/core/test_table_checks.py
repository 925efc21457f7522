"""The checks on a table and on a comparison, as tables of cases with no model."""

from types import SimpleNamespace

import numpy as np
import pytest

from nightgate_core.data.schema import Column, Schema
from nightgate_core.gate.data import judge_data, judge_labels_by_incumbent, label_sizes
from nightgate_core.gate.labelled import Labelled, judge_labelled
from nightgate_core.gate.late_labels import judge_late_labels
from nightgate_core.gate.leaks import judge_leaks
from nightgate_core.gate.meaning import judge_meaning
from nightgate_core.gate.periods import Periods, judge_periods
from nightgate_core.gate.stretches import judge_stretches
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import TableFacts
from nightgate_core.versions.verdict import Verdict

COLUMNS = (Column("x", "number"),)
BINARY, NUMBER = (
    Schema(COLUMNS, "classification", ("y",), ("0", "1")),
    Schema(COLUMNS, "regression", ("y",)),
)
DAYS, ROWS = 42, 60
AGES, DAY_OF_ROW = np.arange(DAYS)[::-1], np.arange(DAYS).repeat(ROWS)
IS_NEWEST = DAY_OF_ROW == DAYS - 1


def periods(counts=None, x=None, labels=None, new=1, are_final=False):
    names, starts = [f"day {day}" for day in range(DAYS)], np.arange(DAYS) * 86_400.0
    columns = {} if x is None else {"x": x}
    return Periods(names, starts, True, counts, are_final, DAYS - new, columns, labels, DAY_OF_ROW)


def manifest(table=None, findings=(), schema=NUMBER):
    verdict = Verdict.of(findings, if_passed="")
    return SimpleNamespace(table=table, schema=schema, verdict=verdict, input_distributions={})


def refusals(findings):
    return {found.check for found in findings if found.status == "refused"}


def counted(rates, seed, rows=400):
    events = np.random.default_rng(seed).binomial(rows, rates)
    return np.column_stack([rows - events, events])


@pytest.mark.parametrize(
    ("rates", "is_late"),
    [
        (np.full(DAYS, 0.05), False),
        (np.full(DAYS, 0.002), False),
        (np.linspace(0.12, 0.03, DAYS), False),
        (0.2 * 0.2 ** (1 - AGES / DAYS), False),
        (np.where(AGES < 5, 0.04, 0.06), False),
        (np.where(AGES % 7 < 2, 0.002, 0.06), False),
        (0.05 * (AGES > 0), True),
        (0.01 * (AGES > 6), True),
        (0.05 * (AGES > 20), True),
        (0.05 * (1 - np.exp(-(AGES + 0.5) / 7)), True),
        (1 - 0.2 * np.minimum(AGES / 10, 1), True),
    ],
)
def test_labels_are_late_only_if_events_fade_at_the_edge(rates, is_late):
    found = [judge_late_labels(periods(counted(rates, seed)), BINARY, None) for seed in range(40)]
    assert sum(bool(refusals([each])) == is_late for each in found) >= 39


def test_a_fall_that_a_person_has_accepted_is_not_late_labels():
    counts = counted(0.05 * (AGES > 5), 0)
    refusal = judge_late_labels(periods(counts), BINARY, None)
    assert "--label-delay 9d" in refusal.message
    assert not refusals([judge_late_labels(periods(counts), BINARY, manifest(findings=[refusal]))])
    assert not refusals([judge_late_labels(periods(counts, are_final=True), BINARY, None)])


@pytest.mark.parametrize(
    ("factors", "new", "expected"),
    [
        (np.where(AGES == 0, 10, 1), 1, {"label_period", "column_period"}),
        (np.where(AGES == 0, 0.01, 1), 1, {"label_period", "column_period"}),
        (np.where(AGES == 2, 10, 1), 3, {"label_period"}),
        (np.where(AGES == 2, 0.1, 1), 3, set()),  # A quiet day that has passed.
        (np.where(AGES == 0, 3, 1), 1, set()),  # A sale.
        (np.where(AGES % 7 == 0, 0.1, 1), 1, set()),  # Sundays.
        (np.where(AGES < 2, 10, 1), 1, set()),  # The first such day was promoted.
        (1.1**-AGES, 1, set()),
    ],
)
def test_a_new_period_in_another_unit(factors, new, expected):
    values = np.random.default_rng(0).lognormal(0, 0.8, DAYS * ROWS) * factors[DAY_OF_ROW]
    found = judge_periods(periods(x=values, labels=values[:, None], new=new), NUMBER, Limits(), ())
    assert refusals(found) == expected


def test_an_odd_day_holds_later_nights_back_only_if_it_is_flipped():
    x = np.random.default_rng(0).normal(size=DAYS * ROWS)
    chances, is_odd = 1 / (1 + np.exp(np.outer(x, [4, -4]))), DAY_OF_ROW == DAYS - 2
    for odd, is_fault in ((np.arange(len(x)) % 2, False), (x < 0, True)):
        table = periods(labels=np.where(is_odd, odd, x > 0).astype(int), new=2)
        assert bool(refusals(judge_meaning(table, BINARY, chances, 0.9))) == is_fault


def test_a_model_that_is_lost_on_a_new_day_does_not_convict_its_labels():
    random = np.random.default_rng(0)
    x = random.normal(size=DAYS * ROWS)
    labels = (random.logistic(size=len(x)) < 4 * x).astype(int)
    by_heart = np.where(IS_NEWEST, random.random(len(x)), labels)
    chances = np.column_stack([1 - by_heart, by_heart])
    assert not refusals(judge_meaning(periods(x=x, labels=labels), BINARY, chances, 0.9))
    assert refusals(judge_meaning(periods(x=x, labels=labels ^ IS_NEWEST), BINARY, chances, 0.9))


def test_a_temperature_that_leaves_zero_has_not_changed_its_unit():
    values = np.random.default_rng(0).normal(12 * IS_NEWEST, 1)
    assert not refusals(
        judge_periods(periods(x=values, labels=values[:, None]), NUMBER, Limits(), ())
    )


def test_an_empty_column_is_a_fault_unless_the_file_lacks_it():
    table = periods(x=np.where(IS_NEWEST, np.nan, 1.0))
    assert refusals(judge_periods(table, BINARY, Limits(), ())) == {"missing_period"}
    assert not refusals(judge_periods(table, BINARY, Limits(), {"x"}))


@pytest.mark.parametrize(
    ("strengths", "held_out", "is_fault"),
    [
        (np.where(AGES == 0, -4, 4), 0.7, True),
        (np.where(AGES == 0, 0, 12), 0.9, True),
        (np.where(AGES == 0, 1.5, 4), 0.7, False),
        (np.where(AGES % 5 == 0, 0, 12), 0.7, False),  # It has often had such days.
        (np.where(AGES == 0, 0.3, 12), 0.15, False),  # It had learned the others by heart.
    ],
)
def test_a_new_period_whose_labels_mean_something_else(strengths, held_out, is_fault):
    random = np.random.default_rng(0)
    x = random.normal(size=DAYS * ROWS)
    labels = (random.logistic(size=len(x)) < strengths[DAY_OF_ROW] * x).astype(int)
    chances = 1 / (1 + np.exp(np.outer(x, [4, -4])))
    assert (
        bool(refusals(judge_meaning(periods(labels=labels), BINARY, chances, held_out))) == is_fault
    )


def facts(labels):
    return TableFacts(
        len(labels), (labels.mean(),), (labels.std(),), False, label_sizes(labels[:, None])
    )


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("zeros", "factor"), [(0, 1), (0.95, 1), (0, 10), (0, 0.1), (0.5, 100)])
def test_a_heavy_tail_is_no_change_of_unit(seed, zeros, factor):
    random = np.random.default_rng(seed)
    before, now = random.lognormal(0, 2.5, (2, 5000)) * (random.random((2, 5000)) > zeros)
    now[0] = 1e9
    found = judge_data(
        NUMBER, facts(now * factor), {}, manifest(facts(before)), Limits(), has_time_column=False
    )
    scale = next(each for each in found if each.check == "label_scale")
    assert (scale.status == "refused") == (scale.value > scale.limit) == (factor != 1)


@pytest.mark.parametrize(
    ("factor", "usual", "is_fault"), [(10, 1, True), (3, 1, False), (10, 8, False)]
)
def test_a_stretch_in_another_unit_needs_no_time_column(factor, usual, is_fault):
    def judged(factor, incumbent):
        random = np.random.default_rng(factor)
        predictions = random.lognormal(0, 1, (400, 1))
        labels = predictions * random.lognormal(0, 0.3, (400, 1))
        labels[-15:] *= factor
        truth = Labelled.of(NUMBER, facts(labels[:, 0]), labels, None)
        return list(judge_stretches(truth, predictions, incumbent))

    assert not refusals(first := judged(usual, None))
    assert bool(refusals(judged(factor, manifest(findings=first)))) == is_fault


@pytest.mark.parametrize(
    ("now", "before", "incumbent_share", "is_fault"),
    [
        ({"new": 0.5}, {}, 0.33, True),
        ({"x": 0.9}, {}, 0.33, True),  # An old column was filled in afterwards.
        ({"new": 0.3}, {}, 0.1, False),
        ({"x": 0.9}, {"x": 0.9}, 0.9, False),
        ({"new": 0.6}, {"renamed": 0.6}, 0.1, False),
        ({"new": 0.6}, {}, 0.7, False),
        ({"x": 0.9}, None, 0.3, False),  # The incumbent is from release 0.1.
    ],
)
def test_a_leak_is_a_column_that_newly_outdoes_the_incumbent(
    now, before, incumbent_share, is_fault
):
    schema = Schema((*COLUMNS, Column("new", "number")), "classification", ("y",), ("0", "1"))
    incumbent = manifest(TableFacts(1, revealing_columns=before), schema=BINARY)
    table = TableFacts(1, revealing_columns=now)
    found = judge_leaks(
        schema, table, incumbent, incumbent_share=incumbent_share, candidate_share=0.9, gain=0.1
    )
    assert bool(refusals(found)) == is_fault


@pytest.mark.parametrize(
    ("alone", "incumbent_share", "candidate_share", "is_fault"),
    [
        (0.9, 0.05, 0.97, False),  # The other inputs explain most of the rest.
        (0.9, 0.05, 0.905, True),  # A noisy copy.
        (0.9, 0.8, 0.935, True),  # A noisy copy, beside good inputs.
        (0.99, 0.05, 0.997, True),  # An exact copy.
        (0.95, 0.5, 0.9995, True),  # One of the parts that the label is the sum of.
    ],
)
def test_a_strong_cause_of_a_number_is_no_leak(alone, incumbent_share, candidate_share, is_fault):
    schema = Schema((*COLUMNS, Column("new", "number")), "regression", ("y",))
    incumbent = manifest(TableFacts(1, revealing_columns={}), schema=BINARY)
    table = TableFacts(1, revealing_columns={"new": alone})
    shares = {"incumbent_share": incumbent_share, "candidate_share": candidate_share}
    assert bool(refusals(judge_leaks(schema, table, incumbent, **shares, gain=0.5))) == is_fault


@pytest.mark.parametrize(("relearned", "is_fault"), [(0.3, True), (0.7, False)])
def test_labels_that_neither_model_can_follow_are_refused_on_few_rows(relearned, is_fault):
    labels, first, second = np.linalg.qr(np.random.default_rng(0).normal(size=(170, 3)))[0].T
    truth = Labelled(NUMBER, TableFacts(1700, (0.0,), (1.0,)), labels[:, None], np.ones(170))
    incumbent, candidate = (
        (share * labels + np.sqrt(1 - share**2) * noise)[:, None]
        for share, noise in ((0.15, first), (relearned, second))
    )
    found = judge_labels_by_incumbent(truth, incumbent, candidate, 0.65, has_its_inputs=True)
    assert bool(refusals([found])) == is_fault


def test_a_hold_out_of_one_class_is_no_pass():
    chance = np.random.default_rng(0).uniform(0.0001, 0.001, 1000)
    truth = Labelled.of(BINARY, TableFacts(10_000, (0.97, 0.03)), np.zeros(1000, int), None)
    found = judge_labelled(truth, np.column_stack([1 - chance, chance]), Limits())
    assert Verdict.of(found, if_passed="").status == "unverified"


def test_the_rows_of_a_group_count_once():
    values, table = np.random.default_rng(0).normal(size=100), TableFacts(1000)
    alone = Labelled.of(NUMBER, table, values, None)
    copied = Labelled.of(NUMBER, table, values.repeat(8), None, groups=np.arange(100).repeat(8))
    assert copied.error(values.repeat(8)) == pytest.approx(alone.error(values))
    assert copied.is_small
