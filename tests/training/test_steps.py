"""The arithmetic of a training step, against Keras and against worked examples."""

import keras
import msgspec
import numpy as np
import pytest
import tensorflow as tf

from nightgate_core.data.schema import Column, Schema
from nightgate_training.config.settings import Learning
from nightgate_training.features.encoding import Features, Scaling
from nightgate_training.learning.block import AVERAGE, Block
from nightgate_training.learning.checkpoint import Checkpoint, load_checkpoint
from nightgate_training.networks.built_in import Dense, Linear, dropped_out
from nightgate_training.networks.optimizers import moving_average
from nightgate_training.planning.recipe import choose_recipe
from nightgate_training.planning.schedule import Course, after_evaluation, rates

UNSCALED = Scaling(-99, 99, 0, 1)
SCHEMA = Schema((Column("x", "number", 3),), "regression", ("y",))
FEATURES = Features(SCHEMA, (UNSCALED,) * 3, (), (UNSCALED,), (), (), ())


def recipe(**settings):
    return choose_recipe(Learning(label=("y",), model="linear", **settings), FEATURES, 1000, 1)


@pytest.mark.parametrize("name", ["adam", "adagrad", "sgd", "ftrl"])
def test_a_block_takes_the_steps_that_keras_takes(name):
    rows = np.random.default_rng(0).normal(size=(12, 16, 5)).astype(np.float32)
    rows[..., -1] = np.abs(rows[..., -1])
    settings = recipe(optimizer=name, batch_size=16, sync_steps=12, ema_decay=0.5)
    block = Block(Linear(FEATURES), settings, workers=1)
    start = block.initial_state(block.network.initial_weights(block.recipe.seed))
    state, _ = block.run(start, rows, np.full(12, 0.05, np.float32), [0, 10, 0])

    optimizer = keras.optimizers.get({"class_name": name, "config": {"learning_rate": 0.05}})
    weights, average = keras.Variable(np.zeros(4, np.float32)), np.zeros(4)
    for step, batch in enumerate(rows[:10]):
        with tf.GradientTape() as tape:
            errors = tf.linalg.matvec(batch[:, :3], weights[:3]) + weights[3] - batch[:, 3]
            loss = tf.reduce_mean(batch[:, 4] * errors**2)
        optimizer.apply(tape.gradient(loss, [weights]), [weights])
        decay = min(0.5, (1 + step) / (10 + step))
        average = decay * average + (1 - decay) * weights.numpy()

    assert np.abs(weights.numpy()).max() > 0.01
    np.testing.assert_allclose(state[0], weights.numpy(), atol=1e-5)
    np.testing.assert_allclose(state[AVERAGE], average, atol=1e-5)


def test_a_step_of_a_deep_network_follows_tensorflows_own_gradient():
    learning = Learning(
        label=("y",), model="dnn", hidden_units=(7, 4), optimizer="sgd", batch_size=16, sync_steps=1
    )
    settings = choose_recipe(learning, FEATURES, 1000, 1)
    block = Block(Dense(FEATURES, settings), settings, workers=1)
    rows = np.random.default_rng(0).random(block.rows_shape, np.float32)
    start = block.initial_state(block.network.initial_weights(block.recipe.seed))
    state, _ = block.run(start, rows, np.ones(1, np.float32), [0, 1, 0])

    with tf.GradientTape() as tape:
        tape.watch(flat := tf.constant(start[0]))
        loss = block.loss(block.network(block.unpack(flat), rows[0, :, :3], None), rows[0])
    np.testing.assert_allclose(start[0] - state[0], tape.gradient(loss, flat), atol=1e-5)


def test_the_moving_average_follows_the_worked_example():
    averages = [tf.constant(0.0)]
    for value, step in ((5.0, 0), (10.0, 10_000), (10.0, 10_001)):
        averages.append(moving_average(averages[-1], value, step, 0.99))
    np.testing.assert_allclose(averages[1:], [4.5, 4.555, 4.60945], rtol=1e-6)


@pytest.mark.parametrize("staircase", [False, True])
def test_exponential_decay_matches_keras(staircase):
    steps = np.array([0, 50, 99, 100, 250])
    settings = recipe(learning_rate=0.1, decay_rate=0.9, decay_steps=100, staircase=staircase)
    expected = keras.optimizers.schedules.ExponentialDecay(0.1, 100, 0.9, staircase)
    np.testing.assert_allclose(rates(settings, steps), list(map(expected, steps)), rtol=1e-6)


def test_cosine_and_constant_schedules():
    steps = np.array([0, 50, 100])
    cosine = recipe(learning_rate=0.1, max_steps=100)
    np.testing.assert_allclose(rates(cosine, steps), [0.1, 0.05, 0], atol=1e-7)
    np.testing.assert_allclose(rates(recipe(learning_rate=0.1, schedule="constant"), steps), 0.1)


def test_a_plateau_lowers_the_rate_twice_and_then_stops_with_the_best_step():
    settings, course, seen = recipe(learning_rate=1.0, patience=2), Course(), []
    for step, loss in enumerate([3.0, 1.0, *[2.0] * 20], 1):
        course = after_evaluation(msgspec.structs.replace(course, step=step), settings, loss)
        seen.append(rates(settings, np.array([step]), course.falls)[0])
        if course.stalled:
            break
    np.testing.assert_allclose(seen, [1, 1, 1, 0.3, 0.3, 0.09, 0.09, 0.09], rtol=1e-6)
    assert (course.best_step, course.best_loss) == (2, 1.0)


@pytest.mark.parametrize(("later_loss", "stalls"), [(1.005, False), (1.05, True)])
def test_a_cosine_runs_on_unless_the_loss_is_clearly_worse(later_loss, stalls):
    settings, course = recipe(schedule="cosine"), Course()
    for loss in [1.0, *[later_loss] * settings.patience]:
        course = after_evaluation(course, settings, loss)
    assert course.stalled == stalls


def test_dropout_keeps_the_mean_and_differs_between_steps():
    first, second = (
        dropped_out(tf.ones([200, 100]), 0.25, tf.constant(seed, tf.uint32), 0).numpy()
        for seed in (0x1234ABCD, 0x9E2F0713)
    )
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05


def test_a_checkpoint_is_used_only_if_whole_and_for_the_same_job(tmp_path):
    path = tmp_path / "checkpoint.npz"
    Checkpoint(Course(step=7), np.ones((4, 9)), np.ones(9)).save(path, "tonight")
    assert load_checkpoint(path, "tonight")[0].course == Course(step=7)
    found, reason = load_checkpoint(path, "another night")
    assert found is None and "other data or settings" in reason
    whole = path.read_bytes()
    for size in (0, 30, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert load_checkpoint(path, "tonight") == (
            None,
            "The checkpoint is damaged, so it is not used.",
        )
