"""Which rows are held out when entities repeat, or when a table is exported afresh each night."""

import numpy as np
import polars as pl
import pytest

from nightgate_training.preparation.hashing import hash_texts
from tests.training.support import customers

PEOPLE = customers(1200).drop("spend")
IDS = pl.format("C{}", pl.int_range(pl.len()))


def snapshots(people, months=6, flipped=0.0):
    random = np.random.default_rng(0)
    rows = pl.concat([people] * months)
    is_yes = (rows["churned"] == "yes").to_numpy() ^ (random.random(len(rows)) < flipped)
    return rows.with_columns(logins=random.poisson(8, len(rows)), churned=is_yes.astype(int))


def coarse(people):
    """No one column tells the people apart."""
    random = np.random.default_rng(1)
    more = {f"a{n}": random.integers(size, size=len(people)) for n, size in enumerate((30, 12, 8))}
    return people.with_columns(pl.col("age").round(), pl.col("visits") // 100, **more)


def inputs(result):
    return {column.name for column in result.features.schema.columns}


def held_out(result, name):
    return result.evidence.columns[name].tolist()


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (snapshots(PEOPLE.with_columns(customer_id=IDS)), {}),
        (snapshots(PEOPLE.with_columns(holder=IDS), flipped=0.03), {}),
        (snapshots(PEOPLE.with_columns(customer_id=IDS), months=2), {"ignore": ("customer_id",)}),
        (snapshots(PEOPLE.with_columns(holder=IDS), flipped=0.3), {"group_column": "holder"}),
        (snapshots(PEOPLE.with_columns(income=np.random.default_rng(2).normal(size=1200))), {}),
        (snapshots(coarse(PEOPLE)), {}),
    ],
    ids=["an id", "noisy labels", "an ignored id", "the flag", "no id", "several columns"],
)
def test_a_groups_rows_stay_together_on_every_night(prepared, table, settings):
    result = prepared(table, **settings)
    groups, sizes = np.unique(result.evidence.groups, return_counts=True)
    assert 80 < len(groups) < 160 and sizes.min() == len(table) / len(PEOPLE)
    assert not inputs(result) & {"customer_id", "holder"}
    later = prepared(table.reverse(), after=result, **settings)
    assert set(later.evidence.groups) == set(groups) and not later.has_new_split
    assert inputs(later) == inputs(result)


def test_the_search_for_groups_can_be_turned_off(prepared):
    table = snapshots(PEOPLE.with_columns(customer_id=IDS))
    result = prepared(table, after=prepared(table), independent_rows=True)
    assert result.evidence.groups is None and "customer_id" in inputs(result)
    assert result.has_new_split


def test_a_few_large_groups_still_fill_every_part(prepared):
    table = customers(4000).with_columns(site=pl.int_range(pl.len()) % 5)
    result = prepared(table, group_column="site")
    assert (result.spool.gate.rows, result.spool.validation.rows) == (800, 800)


@pytest.mark.parametrize("cause", ["a threshold on a number", "a look-up on a code"])
def test_a_column_that_decides_the_label_makes_no_groups(prepared, cause):
    table = customers(5000).with_columns(aisle=pl.format("A{}", pl.col("visits") // 10))
    decides = pl.col("visits") > 900 if "number" in cause else pl.col("visits") // 10 % 2 == 0
    table = table.with_columns(churned=decides)
    result = prepared(table.drop("aisle" if "number" in cause else "visits", "spend"))
    assert result.evidence.groups is None and len(inputs(result)) == 3


def test_returning_users_are_learned_and_backtested_as_newcomers(prepared, spool_file):
    random = np.random.default_rng(0)
    users = random.integers(200, size=6000)
    clicks = random.logistic(size=6000) < 2 * random.normal(size=200)[users]
    result = prepared(customers(6000).select("age", user_id=users, churned=clicks))
    assert result.evidence.groups is None
    assert len(result.features.vocabularies[0].categories) == 200
    assert result.evidence.backtest.description == "with a new 'user_id'"
    learned, scored = (
        result.spool.read(spool_file, s)[:, 1]
        for s in (result.spool.piles[0], result.backtest.gate)
    )
    assert np.mean(learned == 0) == pytest.approx(0.1, abs=0.01) and not scored.any()


def export(night, changed=1.0, **columns):
    """Fifty people come and fifty go each night, and `changed` of them have a new balance."""
    random = np.random.default_rng(night)
    balances = np.arange(4000) + night * (random.random(4000) < changed) / 8
    table = customers(4000).drop("spend").with_columns(balance=balances * 7 % 4001, **columns)
    return table[50 * night :][:3500].sample(fraction=1, shuffle=True, seed=night)


def people(result):
    return set(zip(held_out(result, "age"), held_out(result, "visits"), strict=True))


@pytest.mark.parametrize("changed", [1.0, 0.3])
def test_a_key_column_that_changes_is_dropped_from_the_key(prepared, capsys, changed):
    second = prepared(export(1, changed), after=prepared(export(0, changed)))
    assert second.has_new_split and second.evidence.split.number == 1
    assert "balance" not in second.inheritance.key_columns
    assert "From now on the split is keyed by age, visits" in capsys.readouterr().err
    third = prepared(export(2, changed), after=second)
    assert not third.has_new_split and third.evidence.split.number == 1
    assert len(people(third) & people(second)) > 0.95 * len(people(third))


@pytest.mark.parametrize(("name", "settings"), [("customer_id", {}), ("ref", {"id_column": "ref"})])
def test_an_id_keeps_the_split_from_the_first_night(prepared, name, settings):
    first = prepared(export(0, **{name: IDS}), **settings)
    second = prepared(export(1, **{name: IDS}), after=first, **settings)
    assert not second.has_new_split and name not in inputs(second)
    assert len(people(second) & people(first)) > 0.95 * len(people(second))


def test_an_id_that_is_handed_out_anew_stops_being_the_key(prepared):
    first = prepared(export(0).with_columns(row_id=IDS))
    second = prepared(export(1).with_columns(row_id=IDS), after=first)
    assert second.has_new_split and "row_id" not in second.inheritance.key_columns


@pytest.mark.parametrize("shift", [0, 100, 1000, 2500, 3000])
def test_a_moving_window_keeps_its_split(prepared, shift):
    table = customers(6000, seed=shift)
    assert not prepared(table[shift:][:3000], after=prepared(table[:3000])).has_new_split


def test_a_table_of_a_few_common_cases_keeps_its_split(prepared):
    table = customers(6000).select("churned", store=pl.col("visits") // 20)
    assert not prepared(table[100:], after=prepared(table[:-100])).has_new_split


def test_a_texts_hash_depends_on_nothing_but_the_text():
    texts = pl.Series(["ab", None, "ba", "é", "", "abc"])
    hashes = hash_texts(texts).tolist()
    assert hashes == [hash_texts(texts[i : i + 1]).item() for i in range(len(texts))]
    assert len(set(hashes)) == 5
