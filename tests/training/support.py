"""Generated tables, and ways to run and disturb training jobs."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import polars as pl

from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.runtime.scoring import main_output
from nightgate_core.versions.manifest import read_manifest
from nightgate_training.tables import to_tensors
from tests.support.command import NIGHTGATE, eventually, nightgate
from tests.support.server import free_ports

PLANS = {"basic": -1.0, "plus": 0.0, "max": 1.5}


def customers(rows=3000, seed=0):
    """`churned` is logistic in the other columns, and `spend` is linear in them."""
    random = np.random.default_rng(seed)
    age, visits = random.normal(40, 10, rows), random.normal(1000, 300, rows)
    plan = random.choice(list(PLANS), rows)
    score = (age - 40) / 8 - (visits - 1000) / 300 + np.vectorize(PLANS.get)(plan) - 1
    return pl.DataFrame(
        {
            "age": age.round(2),
            "visits": visits.round(),
            "plan": plan,
            "churned": np.where(random.logistic(size=rows) < score, "yes", "no"),
            "spend": (500 + 100 * score + random.normal(0, 20, rows)).round(2),
        }
    )


def saved(frame, path):
    frame.write_csv(path)
    return path


def churn_file(folder, rows=3000, seed=0, name="churn.csv"):
    return saved(customers(rows, seed).drop("spend"), folder / name)


def train(data, base, *flags, label="churned", model="linear", **options):
    """The JSON result, with the log under "log"."""
    words = ["--label", label, "--export", base, "--model", model, "--json", *flags]
    done = nightgate("train", *(data if isinstance(data, list) else [data]), *words, **options)
    return json.loads(done.stdout or "{}") | {"log": done.stderr}


def record_of(result):
    return read_manifest(Path(result["path"])).training


def predict(result, frame):
    adapter = open_adapter(Path(result["path"]))
    return main_output(adapter.outputs(to_tensors(frame, adapter.manifest.schema.columns)))


def weights_of(result):
    return (Path(result["path"]) / "variables/variables.data-00000-of-00001").read_bytes()


def versions(base):
    return sorted(path.name for path in base.glob("[!.]*"))


def free_addresses(count):
    return [f"127.0.0.1:{port}" for port in free_ports(count)]


def tf_config(cluster, job, index):
    config = {"cluster": cluster, "task": {"type": job, "index": index}}
    return os.environ | {"TF_CONFIG": json.dumps(config)}


class Job:
    """`nightgate train` in the background."""

    def __init__(self, log, words, env=None, prefix=()):
        self._log = log
        with log.open("w") as file:
            command = [*prefix, NIGHTGATE, "train", *map(str, words)]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, env=env)

    @property
    def log(self):
        return self._log.read_text()

    def until(self, condition):
        def check():
            assert self.process.poll() is None, self.log
            return condition()

        return eventually(check, 180)

    def tasks(self):
        """The ids of its task processes, by names such as "worker:1"."""
        listing = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,args="], text=True)
        rows = map(str.split, listing.splitlines())
        return {row[-1]: int(row[0]) for row in rows if int(row[1]) == self.process.pid}

    def finish(self, expect=0):
        output, _ = self.process.communicate(timeout=240)
        assert self.process.returncode == expect, self.log
        assert "Traceback" not in self.log, self.log
        return json.loads(output or "{}") | {"log": self.log}

    def end(self):
        if self.process.poll() is None:
            for task in self.tasks().values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(task, 9)
            self.process.kill()
        self.process.communicate()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")
