"""From a table to spooled rows. No TensorFlow runs here."""

import datetime
import tempfile

import numpy as np
import polars as pl
import pytest

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.config.settings import Learning
from nightgate_training.preparation import categories
from nightgate_training.preparation import spool as spooling
from nightgate_training.preparation.prepare import Earlier, prepare
from nightgate_training.tables import open_table
from tests.training.support import customers, saved

CHURN = customers(5000).drop("spend")


@pytest.fixture
def spool_file():
    with tempfile.TemporaryFile() as file:
        yield file.fileno()


@pytest.fixture
def prepared(tmp_path, spool_file):
    def run(frame, after=None, workers=1, evaluation=None, label="churned", **settings):
        earlier = Earlier(after.features.schema, after.inheritance) if after else Earlier()
        return prepare(
            open_table([saved(frame, tmp_path / "table.csv")]),
            None if evaluation is None else open_table([saved(evaluation, tmp_path / "other.csv")]),
            Learning(label=(label,), **settings),
            earlier,
            workers=workers,
            spool_file=spool_file,
        )

    return run


def held_out(result):
    return set(zip(*(result.evidence.columns[name] for name in ("age", "visits")), strict=True))


def daily(days, rows):
    dates = [str(datetime.date(2024, 1, 1) + datetime.timedelta(day)) for day in range(days)]
    return customers(days * rows).drop("spend").with_columns(day=np.repeat(dates, rows))


def test_the_same_rows_are_held_out_whatever_their_order_labels_or_other_columns(prepared):
    first = prepared(CHURN)
    changed = CHURN.reverse().with_columns(pl.col("churned").shuffle(1), extra=pl.col("age") * 2)
    assert held_out(prepared(changed, after=first, seed=5)) == held_out(first)
    assert len(held_out(first)) == pytest.approx(500, abs=70)
    grown = pl.concat([customers(2000, seed=1).drop("spend"), CHURN])
    assert held_out(prepared(grown, after=first)) > held_out(first)


def test_a_table_of_few_distinct_rows_hides_none_of_them_from_training(prepared):
    result = prepared(CHURN.select("plan", "churned"))
    assert len(result.features.vocabularies[0].categories) == 3
    assert set(result.evidence.columns["plan"]) == {"basic", "plus", "max"}


def test_each_share_of_a_sorted_table_is_fair_and_a_pass_has_each_row_once(
    prepared, spool_file, monkeypatch
):
    monkeypatch.setattr(spooling, "PILE_BYTES", 8000)
    spool = prepared(CHURN.sort("churned"), workers=3).spool
    assert len(spool.piles) >= 9
    everything, passes = spool.read(spool_file, spooling.Segment(0, spool.training_rows)), []
    for worker in range(3):
        rows = sum(pile.rows for pile in spool.share(worker, 3))
        twice, resumed = np.empty((2 * rows, 5), np.float32), np.empty((500, 5), np.float32)
        spooling.RowStream(spool, spool_file, worker, 3, seed=0).read(0, twice)
        spooling.RowStream(spool, spool_file, worker, 3, seed=0).read(rows - 9, resumed)
        assert (resumed == twice[rows - 9 :][:500]).all()
        assert (twice[:rows] != twice[rows:]).any()
        assert twice[:300, 3].mean() == pytest.approx(everything[:, 3].mean(), abs=0.1)
        passes += twice[rows:].tolist()
    assert sorted(passes) == sorted(everything.tolist())


def test_a_time_column_holds_out_only_part_of_the_newest_day(prepared):
    result = prepared(daily(20, 1000).sample(fraction=1, shuffle=True, seed=0), time_column="day")
    assert set(result.evidence.columns["day"]) == {"2024-01-20"}
    assert 200 <= result.spool.gate.rows <= 340


def test_a_window_keeps_the_latest_days(prepared, capsys):
    assert prepared(daily(20, 100), time_column="day", window="7d").evidence.table.rows == 700
    assert "Left out 1,300 rows before the window" in capsys.readouterr().err


def test_a_retrain_keeps_the_inputs_and_classes_when_tonights_data_is_odd(prepared, capsys):
    three = CHURN.with_columns(churned="plan", plan="churned", notes=pl.lit(None, pl.String))
    first = prepared(three)
    odd = three.filter(pl.col("churned") != "basic").select(
        "churned", plan=pl.lit("7"), VISITS=pl.lit(None, pl.String), age=pl.lit(1), notes="plan"
    )
    assert prepared(odd, after=first).features.schema == first.features.schema
    assert "differ" not in capsys.readouterr().err


def test_a_real_change_of_inputs_or_classes_is_reported(prepared, capsys):
    label = pl.when(pl.col("age") > 60).then(pl.lit("maybe")).otherwise("churned")
    tonight = CHURN.with_columns(churned=label).rename({"visits": "calls"})
    assert prepared(tonight, prepared(CHURN)).features.schema.classes == ("no", "yes", "maybe")
    log = capsys.readouterr().err
    assert "'visits' is gone, 'calls' is new" in log and "New: 'maybe'" in log


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["1", "0", "1.0"], ("0", "1")),
        (["10", "9", "2"], ("2", "9", "10")),
        (["True", "false", "TRUE"], ("false", "True")),
        (["0.5", "1.5", "2"], ()),
        (list(map(str, range(30))), ()),
    ],
)
def test_the_task_and_classes_follow_from_the_label(prepared, values, classes):
    frame = CHURN.head(3000).with_columns(churned=np.repeat(values, 3000 // len(values)))
    assert prepared(frame).features.schema.classes == classes


def test_rare_and_surplus_categories_share_the_bucket(prepared, monkeypatch):
    shops = np.random.default_rng(0).zipf(1.5, len(CHURN))
    frame = CHURN.with_columns(shop_id=shops)
    result = prepared(frame)
    assert result.features.schema.columns[-1] == Column("shop_id", "category")
    assert 10 < len(result.features.vocabularies[-1].categories) < len(set(shops)) / 4
    assert prepared(frame, max_categories=3).features.vocabularies[-1].categories == ("1", "2", "3")
    monkeypatch.setattr(categories, "MAX_TRACKED", 20)
    assert held_out(prepared(frame)) == held_out(result)


@pytest.mark.parametrize(
    ("label", "leak"),
    [
        ("churned", pl.col("churned").replace({"yes": "closed", "no": "open"})),
        ("churned", (pl.col("churned") == "yes") * pl.col("age")),
        ("spend", pl.col("spend").sqrt()),
    ],
)
def test_only_a_column_that_gives_away_the_label_is_pointed_out(prepared, capsys, label, leak):
    prepared(customers().with_columns(hint=leak).sort(label), label=label)
    notes = [line for line in capsys.readouterr().err.splitlines() if "gives away" in line]
    assert len(notes) == 1 and "'hint'" in notes[0]


def test_rows_without_a_label_or_weight_are_counted(prepared, capsys):
    place = pl.int_range(pl.len())
    frame = CHURN.with_columns(pl.when(place >= 10).then("churned"), w=(place < 4980) * 2.0)
    result = prepared(frame, weight_column="w")
    assert result.evidence.table.rows == 4970
    assert "w" not in result.evidence.columns
    log = capsys.readouterr().err
    assert "10 rows with no 'churned'" in log and "20 rows with a weight of zero" in log


def test_a_name_that_pythons_loader_cannot_take_is_pointed_out(prepared, capsys):
    prepared(CHURN.rename({"plan": "class", "age": "1st age", "visits": "m²"}))
    assert "another name for 'm²', 'class'." in capsys.readouterr().err


def test_evaluation_data_replaces_the_split(prepared):
    result = prepared(CHURN, evaluation=customers(700, seed=1))
    assert (result.spool.training_rows, result.spool.gate.rows) == (5000, 700)


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (CHURN.with_columns(churned=pl.lit("no")), {}, "only one class"),
        (CHURN.with_columns(churned=pl.lit(2.5)), {}, "nothing to learn"),
        (CHURN.with_columns(churned=pl.lit(None, pl.String)), {}, "5,000 with no 'churned'"),
        (CHURN.select("churned"), {}, "no column to learn from"),
        (CHURN, {"label": "churn"}, "Did you mean 'churned'"),
        (CHURN, {"task": "regression", "label": "plan"}, "is not a number"),
        (CHURN, {"task": "classification", "label": "age"}, "--task regression"),
        (CHURN, {"time_column": "plan"}, "dates or numbers"),
        (CHURN, {"time_column": "age", "window": "3d"}, "needs dates"),
        (CHURN.with_columns(w=-1), {"weight_column": "w"}, "cannot be negative"),
        (CHURN, {"weight_column": "churned"}, "named twice"),
    ],
)
def test_a_table_that_cannot_be_learned_is_explained(prepared, frame, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(frame, **settings)
