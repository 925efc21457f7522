"""Replays a table day by day, with nightly retrains, and counts the days with a drift alert.

The public tables have one row for each hour or half hour, which is too few to judge. So a day's
traffic is its rows many times over, with a little noise in the measured columns.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.drill.report import Tally
from benchmarks.drill.trials import serving
from tests.support.command import eventually, nightgate

# For each table: its file, its label, its rows in a day, and what is known only afterwards.
_TABLES = {
    "bike": ("hour.csv.gz", "cnt", 24, ["instant", "casual", "registered"]),
    "electricity": ("elec.csv.gz", "class", 48, []),
}
_DAY_ROWS, _REQUEST_ROWS = 720, 120
_MIN_HISTORY_DAYS = 60
_NOISE = 0.002  # As a share of each value.
_REVIEW_SECONDS = 3  # The server reviews its alerts more often than this.


def run(data, days, seed):
    tally = Tally("Table")
    for name, (file, label, _, late) in _TABLES.items():
        random = np.random.default_rng(seed)
        table = with_days(pl.read_csv(data / name / file).drop(late), name)
        first = int(random.integers(_MIN_HISTORY_DAYS, table["day"].max() - days))
        with tempfile.TemporaryDirectory() as folder:
            base = Path(folder, "models", "m")
            _retrain(table, label, first, base)
            with serving(base.parent) as server:
                for day in range(first, first + days):
                    _retrain(table, label, day, base) if day > first else None
                    version = _settled_version(server, base)
                    rows = traffic_of(table.filter(day=day).drop("day", label), random)
                    _judge_day(server, base / str(version), rows, random, tally, (name, day))
    tally.show()


def with_days(table, name):
    if "dteday" in table.columns:
        return table.with_columns(day=pl.col("dteday").rank("dense") - 1)
    return table.with_columns(day=pl.int_range(pl.len()) // _TABLES[name][2])


def traffic_of(day, random):
    rows = day[np.sort(random.integers(len(day), size=_DAY_ROWS))]
    return rows.with_columns(
        cells * random.normal(1, _NOISE, len(cells))
        for cells in rows
        if cells.dtype.is_float() and day[cells.name].n_unique() > 1
    )


def _retrain(table, label, day, base):
    night = base.parent.with_name("night.csv")
    table.filter(pl.col("day") < day).drop("day").write_csv(night)
    flags = ("--label", label, "--export", base, "--no-ensemble")
    nightgate("train", night, *flags, expect=None, timeout=600)


def _settled_version(server, base):
    newest = max(int(path.name) for path in base.iterdir() if path.name.isdecimal())

    def live():
        versions = server.sanity("m")["versions"]
        entry = next((e for e in versions if e["version"] == newest), None)
        is_out = entry and entry["verdict"] in ("refused", "held", "rolled_back")
        if entry and (entry["state"] == "AVAILABLE" or is_out):
            return max(e["version"] for e in versions if e["state"] == "AVAILABLE")
        return None

    return eventually(live, 120)


def _judge_day(server, export, rows, random, tally, case):
    """The faults go to copies of the model, so that they leave the next day's sample clean."""
    name, day = case
    measured = [c.name for c in rows if c.dtype.is_float() and c.median() > 0]
    column, emptied = random.choice(measured), random.choice(measured)
    factor = random.choice([0.001, 0.01, 100, 1000])
    traffic = {
        "m": rows,
        f"unit{day}": rows.with_columns(pl.col(column) * factor),
        f"empty{day}": rows.with_columns(pl.lit(None).alias(emptied)),
    }
    _, *copies = traffic
    models = export.parent.parent
    for copy in copies:
        shutil.copytree(export, models.with_name("copy") / "1")
        models.with_name("copy").rename(models / copy)
        server.wait_until_live(copy, 1)
    for model, frame in traffic.items():
        for part in frame.iter_slices(_REQUEST_ROWS):
            body = json.dumps({"inputs": part.to_dict(as_series=False)})
            server.session.post(f"{server.url}/v1/models/{model}:predict", body).raise_for_status()
    time.sleep(_REVIEW_SECONDS)
    plain, unit, empty = (_drift_alert(server, model) for model in traffic)
    tally.add(name, "Judged", server.sanity("m")["drift"]["status"] != "too_little_data", day)
    tally.add(name, "No alert", not plain, f"day {day}: {plain}")
    tally.add(name, "Unit named", f"'{column}'" in unit, f"day {day}: {column} times {factor}")
    tally.add(name, "Emptied column named", f"'{emptied}'" in empty, f"day {day}: {emptied}")
    for copy in copies:
        shutil.rmtree(models / copy)


def _drift_alert(server, model):
    alerts = server.sanity(model)["alerts"]
    return next((alert["message"] for alert in alerts if alert["kind"] == "drift"), "")
