"""`nightgate train` on one worker."""

import polars as pl
import pytest

from nightgate_core.data.tfrecord import read_records
from tests.support.command import nightgate
from tests.training.support import customers, predict, record_of, saved, train, versions, weights_of

MODEL = """
import keras

def build(inputs, outputs):
    return keras.Sequential([
        keras.layers.Dense(16, kernel_regularizer="l2"),
        keras.layers.BatchNormalization(momentum=0.9),
        keras.layers.ReLU(),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(1),
    ])
"""


def test_a_users_keras_model_trains_on_two_workers(tmp_path, data, base):
    (tmp_path / "net.py").write_text(MODEL)
    result = train(data, base, "--workers", 2, "--epochs", 20, model=f"{tmp_path}/net.py:build")
    assert result["verdict"]["status"] == "passed"
    assert result["metrics"]["auc"] > 0.8


def test_a_users_keras_regressor_is_calibrated_like_any_other(tmp_path, base):
    (tmp_path / "net.py").write_text(MODEL)
    frame = customers().select("age", "visits", spend=(pl.col("spend") - 450).clip(0))
    flags, model = ("--epochs", 10), f"{tmp_path}/net.py:build"
    result = train(saved(frame, tmp_path / "spend.csv"), base, *flags, label="spend", model=model)
    found = predict(result, frame)
    assert found.min() >= 0
    assert found.mean() == pytest.approx(frame["spend"].mean(), rel=0.05)


def test_the_seed_decides_the_model_and_steps_are_exact_and_summarised(tmp_path, data):
    import tensorflow as tf

    flags = ("--max-steps", 101, "--seed", 1, "--tensorboard", tmp_path / "logs")
    first, again = (train(data, tmp_path / name, *flags, model="dnn") for name in "ab")
    assert weights_of(first) == weights_of(again)
    assert record_of(first)["steps"] == 101
    with next((tmp_path / "logs").rglob("events.out.tfevents.*")).open("rb") as file:
        last = tf.compat.v1.Event.FromString(list(read_records(file, "events"))[-1])
    assert last.step == 101
    assert "loss/validation" in {value.tag for value in last.summary.value}


def test_a_diverging_run_stops_with_its_cause(tmp_path, base):
    table = saved(customers(), tmp_path / "spend.csv")
    flags = ("--optimizer", "sgd", "--learning-rate", 50)
    assert "Lower --learning-rate" in train(table, base, *flags, label="spend", expect=1)["log"]
    assert not base.exists()


def test_a_model_too_large_for_memory_is_refused_before_it_is_made(data, base):
    result = train(data, base, "--hidden-units", "900000,900000", model="dnn", expect=2)
    assert "Lower --hidden-units" in result["log"]


@pytest.mark.parametrize(
    ("name", "label", "message"),
    [("absent.csv", "churned", "No file matches"), ("churn.csv", "chruned", "Did you mean")],
)
def test_bad_input_leaves_nothing_behind(tmp_path, data, base, name, label, message):
    assert message in train(tmp_path / name, base, label=label, expect=2)["log"]
    assert not base.parent.exists()


def test_an_export_directory_that_cannot_be_made_is_named(data):
    assert "Cannot write to" in train(data, data / "model", expect=2)["log"]


def test_a_truncated_record_file_stops_all_workers(tmp_path, data, base):
    shards = [tmp_path / f"part-{index}.tfrecord" for index in range(4)]
    nightgate("convert", data, "--output", shards[0])
    for shard in shards[1:]:
        shard.write_bytes(shards[0].read_bytes())
    shards[2].write_bytes(shards[2].read_bytes()[:-10])
    log = train(shards, base, "--workers", 2, expect=2)["log"]
    assert "part-2.tfrecord" in log and "record 3000" in log.replace(",", "")
    assert versions(base) == []
