"""The networks as functions of their weights."""

import sys

import numpy as np
import pytest
import tensorflow as tf

from nightgate_core.data.schema import Column, Schema
from nightgate_core.errors import InputError
from nightgate_training.config.settings import Learning
from nightgate_training.features.encoding import Features, Vocabulary
from nightgate_training.learning.block import Block
from nightgate_training.networks.auto import Auto
from nightgate_training.networks.curves import STARTS, Curves
from nightgate_training.networks.user_network import UserNetwork
from nightgate_training.planning.recipe import choose_recipe
from nightgate_training.preparation.scaling import fit_scaling

RANDOM = np.random.default_rng(0)
CELLS = {
    "smooth": RANDOM.lognormal(0, 3, 2000),
    "discrete": RANDOM.choice([1, 2, 4, np.nan], 2000),
    "far from zero": 1.7e9 + 1e5 * RANDOM.random(2000),
    "constant": np.full(2000, 7.0),
    "empty": np.full(2000, np.nan),
}
NUMBERS = np.column_stack(list(CELLS.values())).astype(np.float32)
SCALINGS = tuple(map(fit_scaling, NUMBERS.T))


def features(numbers=SCALINGS, vocabularies=()):
    schema = Schema((Column("x", "number"),), "classification", ("y",), ("no", "yes"))
    return Features(schema, numbers, vocabularies, (), (0.5, 0.5), (), ())


def recipe(rows=1000, **settings):
    return choose_recipe(Learning(label=("y",), **settings), features(), rows, 1)


@pytest.fixture(scope="module")
def embed():
    """To [rows, columns, width], with random weights."""
    curves, random = Curves(SCALINGS, 2), np.random.default_rng(1)
    weights = {n: random.normal(size=w.shape).astype(np.float32) for n, w in curves.weights.items()}

    def embed(numbers, is_compiled=False):
        call = tf.function(curves, jit_compile=True, autograph=False) if is_compiled else curves
        rows = np.broadcast_to(numbers, (len(numbers), len(CELLS))).astype(np.float32)
        vectors = call(curves.tabulated(weights, 0.05), rows, is_compiled=is_compiled)
        return vectors.numpy().reshape(len(rows), -1, 2)

    return embed


def test_training_and_serving_find_the_same_points_on_the_curves(embed):
    odd = np.repeat([[np.nan], [-np.inf], [np.inf], [3e38], [-3e38], [0]], len(CELLS), axis=1)
    numbers = np.concatenate([NUMBERS[:200], odd])
    assert np.isfinite(embed(numbers)).all()
    np.testing.assert_allclose(embed(numbers, is_compiled=True), embed(numbers), atol=1e-5)


def test_a_curve_is_straight_between_knots_level_beyond_them_and_apart_for_missing(embed):
    values = [[-50], [1], [2], [2.5], [4], [50], [np.nan]]
    below, one, two, between, four, above, missing = embed(values)[:, 1]
    np.testing.assert_allclose(between, 0.75 * two + 0.25 * four, atol=1e-6)
    np.testing.assert_allclose([below, above], [one, four], atol=1e-6)
    assert len({tuple(point) for point in (one, two, four, missing)}) == 4


def test_a_column_that_never_varied_has_no_effect(embed):
    assert not embed([[-1], [7], [1e6], [np.nan]])[:, 3:].any()


@pytest.mark.parametrize(("numbers", "categories"), [(0, 2), (1000, 0)])
def test_auto_takes_a_table_of_only_text_or_of_very_many_numbers(numbers, categories):
    vocabularies = tuple(Vocabulary(2 * index, ("a",)) for index in range(categories))
    block = Block(Auto(features(SCALINGS[:1] * numbers, vocabularies), recipe()), recipe(), 1)
    rows = np.ones((3, numbers + categories + 2), np.float32)
    assert block.outputs(
        block.pack(block.network.initial_weights(block.recipe.seed)), rows
    ).shape == (3, 2)
    assert block.network.input_width <= max(numbers, 16)


def test_the_steps_of_auto_grow_in_line_with_a_large_table():
    seen = [(r := recipe(rows)).steps * r.batch_size for rows in (10**6, 10**7, 10**8)]
    np.testing.assert_allclose(np.divide(seen[1:], seen[:-1]), 10, rtol=0.01)


def test_another_seed_gives_other_weights():
    blocks = (Block(Auto(features(), recipe()), recipe(seed=seed), 1) for seed in (1, 1, 2))
    first, again, other = (
        block.pack(block.network.initial_weights(block.recipe.seed)).tolist() for block in blocks
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("keras.layers.Dense(outputs, 'softmax')", "ends in a softmax"),
        ("keras.layers.Dense(5)", r"gives \[2, 5\] for two rows"),
        ("None", "returned NoneType"),
        ("1 / 0", "failed on line 3: ZeroDivisionError"),
    ],
)
def test_a_keras_model_that_breaks_the_contract_is_explained(tmp_path, result, message):
    (tmp_path / "net.py").write_text(f"import keras\ndef build(_, outputs):\n    return {result}\n")
    with pytest.raises(InputError, match=message):
        UserNetwork(features(), recipe(model=f"{tmp_path}/net.py:build"))


def test_an_embedding_fades_unless_rows_keep_it_up():
    settings = recipe(batch_size=2, sync_steps=200)
    block = Block(Auto(features((), (Vocabulary(0, ("a", "b", "c")),)), settings), settings, 1)
    state = block.initial_state(
        block.network.initial_weights(block.recipe.seed) | {"embeddings": np.full((4, 8), 0.5)}
    )
    rows = np.tile(np.array([[1, 0, 1], [2, 1, 1]], np.float32), (200, 1, 1))
    state, _ = block.run(state, rows, np.full(200, 0.02, np.float32), [0, 200, 0])
    _, first, second, absent = np.linalg.norm(block.unpack(state[0])["embeddings"], axis=1)
    assert absent < 0.01 < 0.1 < min(first, second)


def test_curves_can_be_fitted_to_those_of_another_night():
    before, random = Curves(SCALINGS, 2), np.random.default_rng(1)
    weights = {n: random.normal(size=w.shape).astype(np.float32) for n, w in before.weights.items()}
    tables = before.tabulated(weights, 0.05)
    wider = np.concatenate([NUMBERS, NUMBERS[:500] * np.float32([1, 2, 1.0001, 1, 1])])
    now = Curves(tuple(map(fit_scaling, wider.T)), 2)
    fitted, offsets = now.fitted_to(SCALINGS, tables[STARTS].numpy(), 0.05)
    found = now(now.tabulated(fitted, 0.05), wider, is_compiled=False) + offsets
    gaps = np.abs(found - before(tables, wider, is_compiled=False))
    assert gaps.mean(axis=0).max() < 0.03


def test_training_works_without_xlas_barrier(monkeypatch):
    def trained():
        block = Block(Auto(features(), recipe()), recipe(), 1)
        rows = np.random.default_rng(0).random(block.rows_shape, np.float32).round()
        rates = np.full(len(rows), 0.01, np.float32)
        return block.run(
            block.initial_state(block.network.initial_weights(block.recipe.seed)),
            rows,
            rates,
            [0, 2, 0],
        )[1]

    usual = trained()
    monkeypatch.setitem(sys.modules, "tensorflow.compiler.tf2xla.ops.gen_xla_ops", None)
    assert float(trained()) == pytest.approx(float(usual), rel=1e-4)
