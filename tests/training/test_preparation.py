"""From a table to spooled rows. No TensorFlow runs here."""

import datetime

import numpy as np
import polars as pl
import pytest

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.preparation import categories
from nightgate_training.preparation import spool as spooling
from tests.training.support import customers

CHURN = customers(5000).drop("spend")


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
    spool = prepared(CHURN.sort("churned"), workers=3, no_ensemble=True).spool
    assert len(spool.piles) >= 9
    everything, passes = spool.read(spool_file, spooling.Segment(0, spool.training_rows)), []
    for worker in range(3):
        rows = sum(pile.rows for pile in spool.share(worker, 3))
        twice, resumed = np.empty((2 * rows, 5), np.float32), np.empty((500, 5), np.float32)
        spooling.RowStream.of_share(spool, spool_file, worker, 3, seed=0).read(0, twice)
        spooling.RowStream.of_share(spool, spool_file, worker, 3, seed=0).read(rows - 9, resumed)
        assert (resumed == twice[rows - 9 :][:500]).all()
        assert (twice[:rows] != twice[rows:]).any()
        assert twice[:300, 3].mean() == pytest.approx(everything[:, 3].mean(), abs=0.1)
        passes += twice[rows:].tolist()
    assert sorted(passes) == sorted(everything.tolist())


def test_the_newest_rows_are_learned_by_all_but_the_backtest(prepared, spool_file):
    result = prepared(daily(20, 500).sample(fraction=1, shuffle=True, seed=0), workers=2)

    def days(spool, segments):
        rows = np.concatenate([spool.read(spool_file, segment) for segment in segments])
        return set((rows[:, 2] - 19_722).tolist())  # The first day is 1.

    spool, backtest = result.spool, result.backtest
    assert days(spool, spool.piles) == days(spool, [spool.gate]) == set(range(1, 21))
    assert days(backtest, [*backtest.piles, backtest.validation]) == set(range(1, 19))
    assert days(backtest, [backtest.gate]) == {19, 20} and backtest.gate.rows == 1000
    assert result.evidence.backtest.description == "from day 2024-01-19 on"


def test_a_label_delay_counts_back_from_the_newest_row(prepared):
    evidence = prepared(daily(20, 100), label_delay="7d").evidence
    assert (evidence.table.rows, evidence.table.unfinished_rows) == (1300, 700)
    assert (evidence.sources.first, evidence.sources.last) == ("2024-01-01", "2024-01-13")
    numbered = daily(20, 100).with_columns(pl.col("day").rank("dense"))
    assert prepared(numbered, time_column="day", label_delay="5").evidence.table.rows == 1500


@pytest.mark.parametrize(
    ("names", "chosen"),
    [(["signup_date", "last_login"], None), (["birth", "shipped", "ts"], "ts"), (["sold"], "sold")],
)
def test_a_date_that_describes_someone_is_not_the_time_column(prepared, names, chosen):
    frame = daily(20, 20).with_columns(**dict.fromkeys(names, "day")).drop("day")
    assert prepared(frame).evidence.sources.time_column == chosen


def test_a_number_is_the_time_column_if_it_is_named_so_and_only_rises(prepared):
    frame = daily(20, 20).with_columns(pl.col("day").rank("dense"))
    assert prepared(frame).evidence.sources.last == "20"
    assert prepared(frame.with_columns(pl.col("day") % 7)).evidence.sources.time_column is None


def test_a_column_is_an_input_only_if_the_window_has_it(prepared):
    days = daily(20, 100).partition_by("day")
    files = [day.with_columns(old=pl.col("age") // 10) for day in days[:5]] + days[5:15]
    files += [day.with_columns(new=pl.col("age") // 10) for day in days[15:]]
    result = prepared(files, time_column="day", window="10d")
    assert [column.name for column in result.features.schema.columns][-2:] == ["day", "new"]
    assert "new" in result.evidence.partial_columns


def test_an_empty_column_returns_when_it_has_values_and_an_id_stays_out(prepared, capsys):
    table = CHURN.with_columns(ticket=pl.format("T{}", pl.int_range(pl.len())))
    first = prepared(table.with_columns(pl.lit(None, pl.String).alias("plan")))
    assert [column.name for column in first.features.schema.columns] == ["age", "visits"]
    capsys.readouterr()
    second = prepared(pl.concat([table, table[:300], table[:300]]), after=first)
    assert [column.name for column in second.features.schema.columns] == ["age", "visits", "plan"]
    log = capsys.readouterr().err
    assert "Left out 'ticket', as the incumbent did" in log
    assert "About 600 rows (11%) are duplicates" in log


def test_only_a_freak_label_is_capped(prepared, capsys):
    labels = np.random.default_rng(0).lognormal(0, 1.5, len(CHURN))
    sound = prepared(CHURN.with_columns(y=labels), label="y").evidence.table
    assert sound.label_means[0] == pytest.approx(labels.mean(), rel=0.01)
    labels[7] = 1e9
    capped = prepared(CHURN.with_columns(y=labels), label="y").evidence.table
    assert capped.label_means[0] == pytest.approx(sound.label_means[0], rel=0.05)
    assert "far beyond the rest in 1 row" in capsys.readouterr().err


def test_a_window_keeps_the_latest_days(prepared, capsys):
    assert prepared(daily(20, 100), time_column="day", window="7d").evidence.table.rows == 700
    assert "Left out 1,300 rows before the window" in capsys.readouterr().err


def test_a_retrain_keeps_the_inputs_and_classes_when_tonights_data_is_odd(prepared, capsys):
    three = CHURN.with_columns(churned="plan", plan="churned")
    first = prepared(three)
    odd = three.filter(pl.col("churned") != "basic").select(
        "churned", plan=pl.lit("7"), VISITS=pl.lit(None, pl.String), age=pl.lit(1)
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
    assert 10 < len(result.features.vocabularies[-1].categories) < len(set(shops)) / 3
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
        (CHURN, {"label_delay": "3d"}, "Add --time-column"),
        (CHURN, {"time_column": "age", "label_delay": "3d"}, "as a plain number"),
        (CHURN, {"id_column": "churned"}, "named twice"),
        (CHURN.with_columns(w=-1), {"weight_column": "w"}, "cannot be negative"),
        (CHURN, {"weight_column": "churned"}, "named twice"),
    ],
)
def test_a_table_that_cannot_be_learned_is_explained(prepared, frame, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(frame, **settings)


def test_spellings_of_one_category_or_class_are_learned_as_one(prepared):
    def cycled(*values):
        return np.resize(values, len(CHURN))

    result = prepared(
        CHURN.with_columns(
            plan=cycled("OSLO", "Oslo", "Oslo", "aa", "Aa", "7", "7", "7.0"),
            flag=cycled("True", "True", "t", "1", "False", "False", "0"),
            churned=cycled(
                "EU", "NA", "US", "Other", "Other", "OTHER", "EU", "US", "NA", "CA", "CA"
            ),
        )
    )
    found = [set(vocabulary.categories) for vocabulary in result.features.vocabularies]
    assert found == [{"Oslo", "aa", "Aa", "7"}, {"True", "False"}]
    assert result.features.schema.classes == ("CA", "EU", "NA", "Other", "US")


def test_a_retrain_takes_up_the_tables_zone_and_keeps_it_through_a_season(prepared):
    def night(*times, after=None):
        result = prepared(CHURN.with_columns(born=np.resize(times, len(CHURN))), after=after)
        return result, result.features.schema.columns[-1].zone

    first, no_zone = night("2024-01-05 09:30", "2024-07-05 09:30")
    second, zone = night("2024-01-05 09:30+01:00", "2024-07-05 09:30+02:00", after=first)
    _, summer = night("2024-07-04 09:30+02:00", "2024-07-05 09:30+02:00", after=second)
    assert (no_zone, zone, summer) == (None, "Europe/Berlin", "Europe/Berlin")
