"""What makes `nightgate train` safe to leave to cron."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nightgate_core.errors import NightgateError
from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import content_digest, read_manifest
from nightgate_core.versions.retention import remove_old_versions
from nightgate_training.config.settings import load_settings
from nightgate_training.job.input_files import InputFiles
from tests.support.command import nightgate
from tests.support.hook import Hook
from tests.training.support import churn_file, customers, predict, saved, train, versions

DEPLOY = Path(__file__).parents[2] / "deploy" / "cron"


@pytest.fixture
def webhook():
    with Hook() as hook:
        yield hook.url, hook.posts


def snapshot(data, **flags):
    return InputFiles(load_settings({"data": [str(data)], "label": ["y"], "export": "m"} | flags))


def age(path, hours):
    os.utime(path, (time.time() - 3600 * hours,) * 2)


def test_a_week_of_nights_in_crons_bare_environment(tmp_path, data, base, webhook):
    url, posts = webhook
    (tmp_path / "job.toml").write_text(
        'data = "churn.csv"\nlabel = "churned"\nexport = "models/churn"\nmodel = "linear"\n'
        f'max_data_age = "26h"\nwebhook = "{url}"\n'
    )

    def night(*flags, expect=0):
        words = ("train", "--config", tmp_path / "job.toml", *flags)
        return nightgate(*words, expect=expect, cwd="/", env={"PATH": "/usr/bin:/bin"})

    assert "Published version 1" in night().stdout
    churn_file(tmp_path)  # The same bytes, written again.
    assert "Skipped" in night().stdout
    assert "Published version 2" in night("--force").stdout
    assert "Version 2 is live. It passed the gate.\n\n" in nightgate("status", base).stdout
    saved(pl.read_csv(data).with_columns(pl.col("churned").shuffle(0)), data)
    assert "Refused version 3" in night(expect=3).stdout
    assert "Skipped" in night(expect=3).stdout
    assert "was skipped" in nightgate("status", base).stdout
    age(data, hours=30)
    assert "has not arrived" in night(expect=1).stderr
    assert "has not arrived" in nightgate("status", base).stdout
    assert versions(base) == ["1", "2"]
    assert [post["event"] for post in posts] == ["published", "published", "refused", "failed"]
    assert posts[2]["text"].startswith("churn: version 3 was refused.")


def test_a_warm_start_begins_at_the_incumbent_and_learns_a_wider_range(tmp_path, base):
    def night(top, seed, *flags):
        random = np.random.default_rng(seed)
        rows = customers(3000, seed).select("plan", months=pl.Series(random.uniform(0, top, 3000)))
        rows = rows.with_columns(y=pl.col("months") + 20 * (pl.col("plan") == "max"))
        if seed:  # The order of the categories changes, and there is a new one.
            extra = rows.filter(plan="basic")[:9].with_columns(plan=pl.lit("new"))
            rows = pl.concat([rows.filter(plan="max")[:300], rows, extra])
        file = saved(rows, tmp_path / "table.csv")
        return train(file, base, "--warm-start", *flags, label="y", model="auto")

    rows = pl.DataFrame({"plan": ["basic", "max", "basic"], "months": [3.0, 9.0, 17.0]})
    assert predict(night(12, 0, "--max-steps", 300), rows)[:, 0] == pytest.approx(
        [3, 29, 12], abs=1
    )
    # Two gentle steps could not learn this from fresh weights.
    still = night(13, 1, "--max-steps", 2, "--learning-rate", 1e-4)
    assert "Starting from the weights of version 1" in still["log"]
    assert predict(still, rows)[:2, 0] == pytest.approx([3, 29], abs=1)
    assert predict(night(18, 2, "--max-steps", 300), rows)[:, 0] == pytest.approx(
        [3, 29, 17], abs=1
    )


def test_a_job_in_time_backtests_on_workers_and_names_its_sources(tmp_path, base):
    days = np.datetime64("2026-03-01") + np.arange(6000) // 200
    table = customers(6000).drop("spend").with_columns(day=days)
    file = saved(table, tmp_path / "table.csv")
    words = ("train", file, "--label", "churned", "--export", base, "--model", "linear")
    (line,) = nightgate(*words, "--workers", 2).stdout.splitlines()
    assert "Passed on" in line and "Backtest on rows from day 2026-03-28 on: auc 0.8" in line
    manifest = read_manifest(base / "1")
    assert (manifest.sources.files, manifest.sources.last) == ((str(file),), "2026-03-30")
    assert manifest.metrics != manifest.held_out_metrics

    is_late = pl.col("day") >= days[-1000]
    saved(
        table.with_columns(churned=pl.when(is_late).then(pl.lit("no")).otherwise("churned")), file
    )
    assert "with --label-delay 8d" in nightgate(*words, expect=3).stdout
    nightgate(*words, "--label-delay", "8d")
    assert read_manifest(base / "3").matches == (manifest.digest,)


def test_a_file_that_changes_while_it_is_read_is_an_error(data):
    taken = snapshot(data)
    taken.require_unchanged()
    with data.open("a") as file:
        file.write("41,900,plus,no\n")
    with pytest.raises(NightgateError, match="changed while it was being read"):
        taken.require_unchanged()


def test_a_window_picks_files_by_name_or_by_age(tmp_path):
    for day in range(8, 13):
        age(churn_file(tmp_path, 10, name=f"day-{day}.csv"), hours=24 * (12 - day))
    for window in (3, "60h"):
        names = [file.stem for file in snapshot(tmp_path, window=window).files]
        assert names == ["day-10", "day-11", "day-12"]


def test_a_full_disk_publishes_nothing_and_harms_nothing(tmp_path, data, copy_trained):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs Linux and the privilege")
    try:
        copy_trained(disk / "churn")
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 30_000))
        assert "The disk is full" in train(data, disk / "churn", "--force", expect=1)["log"]
        assert versions(disk / "churn") == ["1"]
        assert CurrentVersions(open_store(disk / "churn")).incumbent().number == 1
        assert not list(disk.rglob("export"))
    finally:
        subprocess.run(["umount", disk], check=True)


def test_retention_spares_what_a_server_may_need(data, base, copy_trained):
    copy_trained(base)
    for number in range(2, 11):
        shutil.copytree(base / "1", base / str(number))
    store, digest = open_store(base), content_digest(base / "1")
    for action, number in (("pinned", 3), ("accepted", 4), ("accepted", 5), ("rolled_back", 9)):
        store.record(Decision(action=action, version=number, digest=digest, reason=""))
    assert remove_old_versions(store, 1) == [1, 6]
    assert "Removed old versions: 7" in train(data, base, "--force", "--keep-versions", 1)["log"]


def test_a_refused_night_is_judged_again_once_the_incumbent_or_the_limits_change(
    data, base, copy_trained
):
    copy_trained(base)
    (base / "gate.toml").write_text("[bounds.'probabilities[yes]']\nmax_mean = 0.01\n")
    assert not train(data, base, "--seed", 1, expect=3)["skipped"]
    assert train(data, base, "--seed", 1, expect=3)["skipped"]
    nightgate("promote", base, 2)
    assert not train(data, base, "--seed", 1, expect=3)["skipped"]
    (base / "gate.toml").unlink()
    assert train(data, base, "--seed", 1)["published"]


def test_the_shipped_job_file_is_valid():
    assert load_settings({}, DEPLOY / "job.toml").running.max_data_age == "26h"
