"""Before publishing, on real exports of one logistic model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from nightgate_core.data.schema import Column, Schema
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.publishing.publish import publish
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import TableFacts, read_manifest
from tests.support import models

SCHEMA = Schema((Column("x", "number", 4),), "classification", ("y",), ("no", "yes"))
ROWS = np.array(models.rows(20_000), np.float32)
LABELS = (np.random.default_rng(1).random(len(ROWS)) < models.expected(ROWS)).astype(int)


@pytest.fixture
def offer(tmp_path):
    """Returns the checks that refuse it."""

    def offer(source, labels=LABELS, rows=10**5, in_time_order=False, rate=None, **more_columns):
        rate = rate or float(labels.mean())
        facts = TableFacts(rows, (1 - rate, rate))
        columns = {"x": ROWS} | more_columns
        evidence = Evidence(SCHEMA, facts, columns, labels, in_time_order=in_time_order)
        with open_store(tmp_path).reserve() as attempt:
            shutil.copytree(source, attempt.export)
            outcome = publish(attempt, evidence, native=False, training={})
        checks = {found.check for found in outcome.verdict.findings if found.status == "refused"}
        assert (tmp_path / str(outcome.version)).exists() == outcome.published == (not checks)
        return checks

    return offer


def test_the_first_night_is_protected(offer):
    assert offer(models.collapsed()) == {"spread", "mean", "skill"}
    assert "mean" in offer(models.logistic(bias=-5.0))
    assert offer(models.logistic(scale=-1.0)) == {"skill"}
    assert not offer(models.logistic())


def test_small_losses_do_not_add_up(offer):
    verdicts = [offer(models.logistic(scale=scale)) for scale in (1.0, 0.6, 0.45, 0.35)]
    assert verdicts[:2] == [set(), set()] and verdicts[2:] == [{"incumbent"}] * 2


def test_broken_data_is_refused_although_the_candidate_fits_it(offer):
    offer(models.logistic())
    assert offer(models.logistic(scale=-1.0), 1 - LABELS) == {"label_meaning"}
    assert offer(models.logistic(), rows=50_000) == {"row_count"}
    assert "label_rate" in offer(models.logistic(), LABELS * (np.arange(len(LABELS)) % 4 == 0))


def test_one_flipped_file_among_several_is_refused_unless_the_table_was_always_so(offer):
    partly = np.where(np.arange(len(LABELS)) // 1000 == 13, 1 - LABELS, LABELS)
    assert not offer(models.logistic(), partly)
    assert not offer(models.logistic(), partly)
    assert not offer(models.logistic())
    assert offer(models.logistic(), partly) == {"label_stretch"}


def test_a_hard_period_holds_back_only_a_candidate_that_differs(offer):
    offer(models.logistic(), in_time_order=True)
    random = np.random.default_rng(2)
    noisy = np.where(random.random(len(LABELS)) < 0.6, random.permutation(LABELS), LABELS)

    assert offer(models.logistic(), noisy) == {"skill", "label_meaning"}
    assert "skill" in offer(models.logistic(scale=-0.1), noisy, in_time_order=True)
    assert not offer(models.logistic(bias=0.05), noisy, in_time_order=True)


def test_labels_that_are_late_for_the_latest_rows_are_no_hard_period(offer):
    offer(models.logistic(), in_time_order=True)
    late = LABELS * (np.arange(len(LABELS)) % 10 == 0)
    assert "skill" in offer(models.logistic(), late, in_time_order=True, rate=0.45)


def test_an_incumbent_with_a_few_gaps_is_still_the_yardstick(offer):
    offer(models.logistic(fault="nan"))
    rows = ROWS.copy()
    rows[:5, 0] += 10
    assert offer(models.logistic(scale=0.35), x=rows) == {"incumbent"}
    assert not offer(models.logistic(), x=rows)


def test_a_new_unit_is_refused_and_a_new_year_is_not(offer):
    def night(price, month):
        prices = price * np.linspace(1, 2, len(ROWS))
        months = np.full(len(ROWS), month)
        return offer(models.logistic(), in_time_order=True, price=prices, month=months)

    assert not night(price=1, month=12.0)
    assert night(price=100, month=12.0) == {"column_scale"}
    assert not night(price=1, month=1.0)


def test_only_a_fair_comparison_on_enough_labels_is_a_match(tmp_path):
    def night(scale, labels=LABELS, rows=slice(None)):
        facts = TableFacts(10**5, tuple((np.bincount(LABELS) / len(LABELS)).tolist()))
        with open_store(tmp_path).reserve() as attempt:
            shutil.copytree(models.logistic(scale=scale), attempt.export)
            evidence = Evidence(SCHEMA, facts, {"x": ROWS[rows]}, labels[rows])
            outcome = publish(attempt, evidence, native=False, training={})
        return outcome.verdict.status, len(read_manifest(Path(outcome.path)).matches)

    assert night(1.0) == ("passed", 0)
    assert night(1.01) == ("passed", 1)
    assert night(1.02, rows=slice(150)) == ("passed", 0)
    assert night(1.03) == ("passed", 1)
    # On these labels the incumbent does far better than its record, as if it had learned them.
    as_if_learned = (models.expected(ROWS) > 0.5).astype(int)
    assert night(0.05, as_if_learned)[0] == "refused"
    assert night(0.7, as_if_learned) == ("unverified", 0)
