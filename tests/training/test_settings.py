"""Flags, `job.toml` and the description of a cluster."""

import argparse
import json
import subprocess
import sys

import pytest

from nightgate.commands.train import add_arguments
from nightgate_core.errors import InputError
from nightgate_training.config.settings import KEYS, Running, load_settings
from nightgate_training.planning.cluster_layout import placement

REQUIRED = 'data = "in/*.csv"\nlabel = "y"\nexport = "/models/m"\n'
TWO = {"worker": ["a:1", "b:1"]}


def loaded(tmp_path, text, **flags):
    (tmp_path / "job.toml").write_text(REQUIRED + text)
    return load_settings(flags, tmp_path / "job.toml")


def placed(cluster, job="worker", index=0, **settings):
    config = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
    return placement(Running(data=("d",), export="e", **settings), config)


def test_every_flag_has_a_key():
    add_arguments(parser := argparse.ArgumentParser())
    assert set(vars(parser.parse_args([]))) == {*KEYS, "config"}


def test_help_loads_no_heavy_library():
    code = "import sys, nightgate.commands.train; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "polars", "numpy"} & set(modules)


def test_paths_are_relative_to_the_file_and_flags_outrank_it(tmp_path):
    text = 'model = "dnn"\nhidden-units = "8, 4"\nseed = 1\nepochs = 3\ntype = {zip = "category"}'
    settings = loaded(tmp_path, text, seed=0, max_steps=9)
    assert settings.running.data == (str(tmp_path / "in/*.csv"),)
    assert settings.running.export == "/models/m"
    learning = settings.learning
    assert (learning.hidden_units, learning.type) == ((8, 4), {"zip": "category"})
    assert (learning.seed, learning.epochs, learning.max_steps) == (0, None, 9)


def test_a_key_may_be_spelled_as_its_flag_is(tmp_path):
    settings = loaded(tmp_path, 'window = "30"\nnotify = "refused,failed"\nepochs = "3"')
    assert (settings.learning.window, settings.learning.epochs) == (30, 3)
    assert settings.running.notify == ("refused", "failed")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "unknown key 'epoch'. Did you mean 'epochs'"),
        ("epochs = 0", "job.toml: epochs cannot be 0"),
        ("epochs = ", "not TOML"),
        ('optimizer = "nadam"', "optimizer cannot be 'nadam'"),
        ("learning_rate = inf", "--learning-rate cannot be inf"),
        ("epochs = 1\nmax_steps = 1", "not both"),
        ('model = "tree"', "auto, linear, dnn or FILE.py:FUNCTION"),
        ('model = "absent.py:build"', "absent.py is not a file"),
        ('max_data_age = "soon"', "such as 90m, 26h or 7d"),
        ('schedule = "cosine"\nstaircase = true', "only to --schedule exponential"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, text)


def test_worker_zero_coordinates_unless_a_chief_is_listed():
    classic, _ = placed({"ps": ["p:1"], **TWO}, "ps")
    assert (classic.strategy, classic.chief.address, len(classic.workers)) == ("ps", "a:1", 2)
    with_chief, _ = placed({**TWO, "chief": ["c:1"]})
    assert (with_chief.chief.address, len(with_chief.workers)) == ("c:1", 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cluster": TWO, "index": 2}, "worker 2, but the cluster lists 2"),
        ({"cluster": TWO, "index": -1}, "worker -1, but the cluster lists 2"),
        ({"cluster": {**TWO, "evaluator": ["e:1"]}}, "'evaluator' is not supported"),
        ({"cluster": {"worker": ["a", "b:1"]}}, "not HOST:PORT"),
        ({"cluster": {"worker": ["a:1", "a:1"]}}, "the same address"),
        ({"cluster": {"worker": "a:1"}}, "TF_CONFIG is not valid"),
        ({"cluster": {"worker": ["a:1"], "ps": ["p:1"]}}, "a chief and a worker, or two workers"),
        ({"cluster": TWO, "strategy": "ps"}, "lists no ps tasks"),
        ({"cluster": {"worker": ["a:1"]}, "workers": 2}, "but --workers is 2"),
    ],
)
def test_a_wrong_cluster_never_falls_back_to_one_worker(arguments, message):
    with pytest.raises(InputError, match=message):
        placed(**arguments)


def test_an_empty_tf_config_is_none_and_a_sparse_one_is_explained():
    running = Running(data=("d",), export="e")
    assert placement(running, "") is None
    sparse = {"sparseCluster": {"worker": {"0": "a:1"}}, "task": {"type": "worker", "index": 0}}
    with pytest.raises(InputError, match="enableDynamicWorker"):
        placement(running, json.dumps(sparse))


@pytest.mark.parametrize("text", ["{'cluster': {}}", json.dumps({"cluster": TWO})])
def test_a_malformed_tf_config_shows_an_example(text):
    with pytest.raises(InputError, match="An example"):
        placement(Running(data=("d",), export="e"), text)
