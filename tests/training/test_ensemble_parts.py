"""The decisions and the arithmetic around an ensemble, each by itself."""

import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from msgspec.structs import replace

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import strings
from nightgate_core.runtime.model import Model
from nightgate_training.config.settings import Learning
from nightgate_training.export.lookups import LookupIds
from nightgate_training.export.saved_model import write_export
from nightgate_training.features.dates import calendar_features, yearly_day
from nightgate_training.features.encoding import Features, Lookup, Scaling, trend_cells
from nightgate_training.learning import calibration
from nightgate_training.learning.block import Block
from nightgate_training.learning.relevance import relevance
from nightgate_training.learning.synthetic import synthetic_rows
from nightgate_training.networks.auto import Member
from nightgate_training.networks.built_in import Linear
from nightgate_training.networks.objective import Objective
from nightgate_training.networks.widening import Widening
from nightgate_training.planning.blend import Errors, blend
from nightgate_training.planning.ensemble import plan_ensemble
from nightgate_training.planning.recipe import choose_recipe
from nightgate_training.preparation.lookups import find_ids, with_values
from nightgate_training.progress import progress_text
from tests.training.support import customers

SCHEMA = Schema((Column("x", "number"),), "regression", ("y",))
COUNTS = Features(SCHEMA, (Scaling(-9, 9, 0, 1),), (), (Scaling(0, 50, 2, 3),), (), ())


@pytest.mark.parametrize(
    ("rows", "settings", "has_folds"),
    [
        (3000, {}, True),
        (3000, {"seed": 3, "max_categories": 9}, True),
        (30, {}, False),
        (3000, {"model": "dnn"}, False),
        (3000, {"no_ensemble": True}, False),
        (3000, {"epochs": 3}, False),
        (3000, {"warm_start": True}, False),
    ],
)
def test_when_an_ensemble_is_trained(prepared, rows, settings, has_folds):
    assert prepared(customers(rows).drop("spend"), **settings).has_folds == has_folds


def test_an_ensemble_learns_all_but_the_gates_rows_and_keeps_a_group_in_one_fold(
    prepared, spool_file
):
    frame = customers(3000).drop("spend").with_columns(visits=np.arange(3000) // 10)
    result = prepared(frame.with_columns(home=pl.col("visits")), group_column="home")
    rows = result.spool.read_all(spool_file)
    assert len(rows) + result.spool.gate.rows == 3000
    assert len(np.unique(rows[:, [1, -1]], axis=0)) == len(np.unique(rows[:, 1]))
    assert set(rows[:, -1]) == {0, 1, 2, 3, 4}


def test_a_table_of_many_classes_is_too_large_sooner(prepared):
    frame = customers(20_000).select("age", churned="c" + (pl.row_index() % 900).cast(str))
    assert not prepared(frame).has_folds


@pytest.mark.parametrize(
    ("arranged", "has_runs"),
    [
        (lambda frame: frame, True),
        (lambda frame: frame.sample(fraction=1, shuffle=True, seed=0), False),
        (lambda frame: frame.sort("y"), False),
        (lambda frame: frame.sort("x", descending=True), False),
    ],
)
def test_folds_are_runs_if_the_order_is_one_that_no_column_states(
    prepared, spool_file, arranged, has_runs
):
    wave = np.sin(np.arange(3000) / 40)
    x, y = wave + np.random.default_rng(0).normal(0, 0.3, (2, 3000))
    frame = arranged(pl.DataFrame({"x": np.float32(x), "y": y}))
    rows = prepared(frame, label="y").spool.read_all(spool_file)
    fold_of = dict(rows[:, [0, -1]].tolist())
    folds = [fold_of[cell] for cell in frame["x"] if cell in fold_of]
    assert (np.count_nonzero(np.diff(folds)) < 100) == has_runs


@pytest.mark.parametrize("columns", [3, 100, 3000])
@pytest.mark.parametrize("rows", [60, 5000, 200_000])
def test_the_work_of_an_ensemble_has_a_bound(rows, columns):
    features = replace(COUNTS, numbers=COUNTS.numbers * columns)
    student, ensemble = plan_ensemble(Learning(label=("y",)), features, rows)
    members = sum(ensemble.entrants) + 5 * len(ensemble.cuts)
    seen = members * np.mean([r.steps * r.batch_size for r in ensemble.recipes])
    assert seen * (60 + columns) < 1.1e9
    assert ensemble.synthetic_rows * columns <= 30e6
    assert len({(r.batch_size, r.sync_steps) for r in ensemble.recipes}) == 1
    assert student.steps * student.batch_size >= ensemble.synthetic_rows


def test_a_blend_prefers_styles_whose_errors_cancel():
    errors = np.random.default_rng(0).normal(size=(3, 5000, 1))
    rows = np.tile(np.float32([0, 1]), (5000, 1))
    estimates = {0: errors[0] * 3, 1: errors[1], 2: errors[1] * 1.2, 3: errors[2] * 1.3}
    shares = blend(estimates, Errors(rows, SCHEMA))
    assert list(shares)[:2] == [1, 3]
    assert sum(shares.values()) == pytest.approx(1)
    assert shares[0] < 0.1


def test_relevance_is_the_loss_that_shuffling_a_column_adds():
    schema = replace(SCHEMA, columns=tuple(Column(name, "number") for name in "abc"))
    features = replace(COUNTS, schema=schema, numbers=COUNTS.numbers * 3)
    block = Block(Linear(features), choose_recipe(Learning(label=("y",)), features, 99, 1), 1)
    inputs, slopes = np.random.default_rng(0).normal(size=(20_000, 3)), [1, 2, 0]
    rows = np.column_stack([inputs, inputs @ slopes, np.ones(len(inputs))]).astype(np.float32)
    found = relevance(block, [np.float32([*slopes, 0])] * 2, np.split(rows, 2))
    np.testing.assert_allclose(found, [0.25, 1, 0], atol=0.02)
    # A model that relies on nothing gives no reason to leave any column out.
    assert (relevance(block, [np.zeros(4, np.float32)], [rows]) == 1).all()


def test_a_member_is_blind_to_the_columns_that_it_does_not_use(prepared, spool_file):
    result = prepared(customers().drop("spend"))
    features, rows = result.features, result.spool.read_all(spool_file)[:50]
    recipe = choose_recipe(Learning(label=("churned",)), features, 99, 1)
    member = Member(features, recipe, is_used=np.array([True, False, False]))
    block, weights = Block(member, recipe, 1), member.initial_weights(0)
    weights["embeddings"] = np.random.default_rng(0).normal(size=weights["embeddings"].shape)

    def changes_with(cell):
        changed, flat = rows.copy(), block.pack(weights)
        changed[:, cell] = rows[::-1, cell]
        return not np.array_equal(block.outputs(flat, changed), block.outputs(flat, rows))

    assert list(map(changes_with, range(3))) == [True, False, False]


def lookups_of(prepared, label, **columns):
    features = prepared(pl.DataFrame({"y": label, **columns}), label="y").features
    return [(lookup.number, lookup.yearly) for lookup in features.lookups]


def test_only_a_number_whose_exact_values_matter_is_looked_up(prepared):
    random = np.random.default_rng(0)
    flight, price = random.integers(500, size=(2, 6000))
    label = random.normal(size=500)[flight] + (price > 200) + random.normal(size=6000)
    assert lookups_of(prepared, label, price=price, flight=flight) == [(1, None)]


@pytest.mark.parametrize(("days", "yearly"), [(100, []), (900, ["date", "weekday"])])
def test_the_days_of_the_time_column_are_looked_up(prepared, days, yearly):
    dates = np.datetime64("2021-01-01") + np.arange(4000) * days // 4000
    label = np.random.default_rng(0).normal(size=4000)
    assert lookups_of(prepared, label, date=dates) == [(0, kind) for kind in (None, *yearly)]


@pytest.mark.parametrize(
    ("times", "hidden"),
    [
        (np.datetime64("2021-01-01") + np.arange(100), [1, 7, 8, 9, 10]),
        (np.datetime64("2021-01-01") + np.arange(1000), [1, 7, 8, 9, 10, 11, 12]),
        (np.datetime64("2011-01-01") + np.arange(2000), [1, 7, 8, 9, 10]),
        (np.r_[0, 19_000:19_999].astype("M8[D]"), [1, 7, 8, 9, 10, 11, 12]),
        (np.arange(100), [0, 2]),
    ],
)
def test_what_is_hidden_with_the_time(prepared, times, hidden):
    x, y = np.random.default_rng(0).normal(size=(2, 4000))
    frame = pl.DataFrame({"t": times.repeat(4000 // len(times)), "x": x, "y": y})
    features = prepared(frame, label="y", time_column="t").features
    assert trend_cells(features).tolist() == hidden


def test_a_holiday_has_one_key_in_every_year():
    dates = np.arange("1900-01-01", "2100-01-01", dtype="datetime64[D]")
    months = dates.astype("datetime64[M]")
    days, day_of_month = np.float32([dates.astype(int), (dates - months).astype(int) + 1])
    numbers = np.column_stack(calendar_features(days, days * 0, day_of_month, np))
    expected = months.astype(int) % 12 * 100 + day_of_month
    np.testing.assert_array_equal(yearly_day("date", numbers, 0), expected)
    np.testing.assert_array_equal(yearly_day("date", tf.constant(numbers), 0), expected)
    thanksgivings = np.isin(dates, np.array(["2023-11-23", "2024-11-28"], "datetime64[D]"))
    assert len(set(yearly_day("weekday", numbers, 0)[thanksgivings])) == 1


def test_the_graph_finds_the_ids_that_the_trainer_finds():
    cells = np.float32([0, -0.0, 1.5, -1.5, 3e38, np.nan, np.inf, 7, 1e-40])
    numbers = np.random.default_rng(0).choice(cells, (300, 2))
    lookups = with_values([Lookup(1, None), Lookup(0, None)], numbers[numbers[:, 0] != 7], 4)
    expected = np.column_stack([find_ids(lookup, numbers) for lookup in lookups])
    np.testing.assert_array_equal(LookupIds(lookups)(tf.constant(numbers)), expected)
    assert (expected[numbers[:, 0] == 7, 1] == lookups[1].first_id).all()


def test_synthetic_rows_keep_a_date_whole_and_include_later_ones(prepared, spool_file):
    dates = np.datetime64("2024-01-01") + np.arange(3000) // 50
    result = prepared(customers().drop("spend", "visits").with_columns(date=dates))
    real, features = result.spool.read_all(spool_file), result.features
    rows = synthetic_rows(features, real, 4000, np.random.default_rng(0))
    weekday, is_weekend, plan, day = rows[:, [2, 3, -2, -1]].T
    assert ((weekday >= 5) == is_weekend).all()
    assert set(plan) == {0, 1, 2, 3}
    is_later = (rows[:, 1] == real[:, 1].max()) & (day == features.lookups[0].first_id)
    assert is_later.mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("spread", [0.2, 3, 40])
def test_the_loss_under_a_log_link_is_least_at_the_mean(spread):
    features = replace(COUNTS, targets=(Scaling(0, 50, 2, spread),), has_log_link=True)
    objective, labels = Objective(features), np.float32([[0], [0], [1], [11]])
    outputs = np.linspace(-6, 60, 6601, dtype=np.float32)
    losses = sum(objective.losses(outputs[:, None], (label - 2) / spread) for label in labels)
    predictions = objective.predictions(objective.estimates(outputs[:, None])).numpy()[:, 0]
    assert np.isfinite(losses).all()
    assert predictions[np.argmin(losses)] == pytest.approx(3, rel=0.01)
    assert predictions.min() >= 0 and predictions.max() < 76


@pytest.fixture(scope="module")
def interval():
    """A linear model whose 80% interval is its mean, give or take one."""
    features = replace(COUNTS, targets=(Scaling(-99, 99, 0, 1),), quantiles=(0.1, 0.9))
    block = Block(Linear(features), choose_recipe(Learning(label=("y",)), features, 99, 1), 1)
    return block, np.float32([0, 0, 0, 0, -1, 1])


def rows_of(deviation, count):
    labels = np.random.default_rng(0).normal(0, deviation, count)
    return np.column_stack([np.zeros(count), labels, np.ones(count)]).astype(np.float32)


@pytest.mark.parametrize(
    ("deviation", "count", "allows_luck", "reach"),
    [(2, 50_000, False, 2.56), (2, 50_000, True, 2.54), (0.8, 200, True, 1)],
)
def test_quantiles_move_as_far_as_rows_show(interval, deviation, count, allows_luck, reach):
    (block, flat), rows = interval, rows_of(deviation, count)
    estimates = block.estimates(flat, rows)
    moved = calibration.with_coverage(block, flat, estimates, rows, allows_luck=allows_luck)
    np.testing.assert_allclose(block.estimates(moved, rows)[0], [0, -reach, reach], atol=0.04)


@pytest.mark.parametrize(
    ("deviation", "reach"), [(0.3, 1), (0.78, 1), (2, 2.56), (3.5, 4.48), (50, 1)]
)
def test_a_backtest_only_widens_an_interval(interval, deviation, reach):
    (block, flat), rows = interval, rows_of(deviation, 20_000)
    estimates = block.estimates(flat, rows)
    if widening := calibration.later_widening(block, estimates, rows):
        estimates = widening(block.objective, estimates, None)
    np.testing.assert_allclose(estimates[0], [0, -reach, reach], rtol=0.025)


def test_an_interval_is_widened_only_after_the_last_day_and_more_as_time_passes(interval):
    (block, flat), rows = interval, rows_of(2, 20_000)
    block = Block(Linear(replace(block.network.features, time=0)), block.recipe, 1)
    rows[:, 0] = 100 + np.arange(len(rows)) % 10
    rows[-1, 0] = 70_000  # A mistyped year.
    widening = calibration.later_widening(block, block.estimates(flat, rows), rows)
    days = np.float32([[50], [109], [110], [115], [119], [140], [9999], [np.nan]])
    found = widening(block.objective, block.estimates(flat, rows[: len(days)]), days).numpy()
    early, last, next_day, middle, end, late, remote, unknown = found[:, 2]
    assert early == last == 1 < next_day < middle == unknown < end < late == remote
    assert middle == pytest.approx(2.56, rel=0.05)
    np.testing.assert_allclose(
        found[:, :2], np.column_stack([np.zeros(len(days)), -found[:, 2]]), rtol=1e-6
    )


def test_an_export_widens_its_interval_for_a_later_hour(prepared, tmp_path):
    times = np.datetime64("2025-03-01T00:00") + np.arange(600)
    frame = pl.DataFrame({"t": times.astype(str), "y": np.random.default_rng(0).normal(size=600)})
    features = prepared(frame, label="y", quantiles=(0.1, 0.9)).features
    network, noon = Linear(features), np.datetime64("2025-03-01").astype(int) + 0.5
    weights = network.initial_weights(0) | {"output/bias": np.float32([0, -1, 1])}
    write_export(tmp_path / "1", network, weights, Widening(2, noon, 1 / 24))
    hours = strings([f"2025-03-01T{hour}:00" for hour in (11, 13, 15)])
    found = Model(tmp_path / "1").signature().run({"t": hours})["quantile_0.9"]
    before, next_hour, later = (found - features.targets[0].centre) / features.targets[0].spread
    assert before == pytest.approx(1, rel=1e-4)
    assert next_hour == pytest.approx(np.hypot(1, 2 * 1.2816), rel=0.02)
    assert later > 1.2 * next_hour


@pytest.mark.parametrize(
    ("done", "gained", "seconds", "text"),
    [
        (0.1, 0, 0, "Training: 10%"),
        (0.5, 0.25, 6, "Training: 50%, about 12 s left"),
        (0.1, 0.05, 60, "Training: 10%, about 18 min left"),
    ],
)
def test_the_time_left(done, gained, seconds, text):
    assert progress_text(done, gained, seconds) == text
