"""The installed commands and the server, with nothing but a bucket between them."""

import contextlib
import json
import os
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nightgate_core.versions.locations import open_store
from tests.buckets.exports import EXPORT, names_under, publish
from tests.support.buckets import READER, SECRET, put_folder
from tests.support.churn import churn_table
from tests.support.command import eventually, nightgate
from tests.support.server import Server

QUICK_POLLS = "--file_system_poll_wait_seconds=0.3"
TABLE = churn_table(4000).with_row_index("id")


@contextlib.contextmanager
def calling(*servers):
    """Sends the table's rows to each server in turn, and gives the status of every answer."""
    statuses, stopped = [], threading.Event()

    def call():
        for row in np.random.default_rng(0).permutation(len(TABLE)).tolist() * 100:
            if stopped.wait(0.05):
                return
            body = {"instances": TABLE.drop("churned").slice(row, 4).to_dicts()}
            for server in servers:
                try:
                    statuses.append(server.post("m:predict", body).status_code)
                except OSError as error:
                    statuses.append(error)

    (thread := threading.Thread(target=call)).start()
    try:
        yield statuses
    finally:
        stopped.set()
        thread.join()


def test_three_nights_on_two_replicas(s3, relay, tmp_path):
    data, scratch = s3.parent / "data", tmp_path / "scratch"
    scratch.mkdir()
    env = os.environ | {"TMPDIR": str(scratch)}

    def night(day, rows, *flags, expect=0):
        (data / f"day-{day}.csv").write_bytes(rows.write_csv().encode())
        words = ["--label=churned", "--id-column=id", "--window=1", "--model=linear", *flags]
        return nightgate("train", data, "--export", s3, *words, expect=expect, env=env)

    first = night(1, TABLE[:3000])
    assert f"Published version 1 at {s3}/1." in first.stdout and str(scratch) not in first.stderr
    (config := s3.parent / "models.config").write_bytes(
        f'model_config_list {{ config {{ name: "m" base_path: "{s3}" '
        'model_platform: "tensorflow" } }'.encode()
    )
    with (
        Server(s3.parent, QUICK_POLLS, env=env) as one,
        Server(f"--model_config_file={config}", QUICK_POLLS, env=env | READER) as reader,
        calling(one, reader) as statuses,
    ):

        def wait_until_live(version):
            for server in (one, reader):
                server.wait_until_live("m", version)

        wait_until_live(1)
        assert "obstore" not in Path(f"/proc/{one.process.pid}/maps").read_text()  # It forks.
        shuffled = TABLE[:3500].with_columns(pl.col("churned").shuffle(0))
        assert f"nightgate promote {s3} 2" in night(2, shuffled, expect=3).stdout
        for server in (one, reader):
            server.wait_for_verdict("m", 2, "refused")
        wait_until_live(1)
        eventually(open_store(s3).answer_files)
        third = night(3, TABLE, "--json", "--keep-versions=3")
        assert json.loads(third.stdout)["outcomes"]["matched_rows"] > 0
        wait_until_live(3)
        assert "Skipped" in night(3, TABLE).stdout

        relay.before = lambda _: 503
        eventually(lambda: "answered 503" in one.alerts("m").get("storage", ""))
        relay.reset()
        eventually(lambda: "storage" not in one.alerts("m") | reader.alerts("m"))

        assert "denied" in nightgate("rollback", s3, expect=2, env=env | READER).stderr
        nightgate("rollback", s3, env=env)
        wait_until_live(1)
        assert str(s3) in one.get("/").text
        assert SECRET not in one.log and "dummy-secret" not in reader.log
    assert len(statuses) > 20 and set(statuses) == {200}
    assert not list(scratch.glob("nightgate-*"))

    def result_of(*words):
        return json.loads(nightgate(*words, "--json").stdout)

    table, scores = data / "day-3.csv", s3.parent / "scores.csv"
    assert result_of("status", s3)["live_version"] == 1
    assert result_of("outcomes", s3, table)["matched_rows"] > 0
    assert result_of("evaluate", s3 / "3", table, "--against=1")["model"] == f"{s3}/3"
    assert result_of("predict", s3, table, "-o", scores)["model"] == f"{s3}/1"
    assert len(pl.read_csv(scores.read_bytes())) == len(TABLE)
    evidence = ("--data", table, "--label=churned")
    assert (
        result_of("check", s3 / "3", "--against", s3, *evidence)["verdict"]["status"] != "refused"
    )
    assert result_of("publish", s3 / "3", s3.parent / "copy", *evidence)["version"] == 1
    assert open_store(s3).describe(3).digest == open_store(s3.parent / "copy").describe(1).digest


@pytest.mark.parametrize(
    ("change", "bucket", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "dummy-but-wrong"}, "models", "403 SignatureDoesNotMatch"),
        ({}, "misspelt", "the bucket 'misspelt' does not exist"),
        (READER, "models", "Publishing must write to"),
        ({"AWS_ACCESS_KEY_ID": "writer\n"}, "models", "AWS_ACCESS_KEY_ID holds a line break"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9001"}, "models", "AWS_ENDPOINT_URL must be a URL"),
    ],
)
def test_a_wrong_key_or_bucket_is_named_before_training(s3, tmp_path, change, bucket, cause):
    TABLE.write_csv(table := tmp_path / "t.csv")
    words = ("train", table, "--label=churned", f"--export=s3://{bucket}/{s3.key}")
    done = nightgate(*words, expect=2, env=os.environ | change)
    assert cause in done.stderr and "dummy" not in done.stderr
    assert len(done.stderr.splitlines()) == 1 and names_under(s3) == []


def test_a_server_does_not_start_with_a_wrong_key_and_does_in_an_outage(s3, relay):
    wrong = os.environ | {"AWS_ACCESS_KEY_ID": "unknown"}
    assert "403 InvalidAccessKeyId" in nightgate("serve", s3, expect=2, env=wrong).stderr
    put_folder(EXPORT, s3 / "1")
    relay.before = lambda _: 503
    with Server(f"--model_base_path={s3}", "--model_name=m", QUICK_POLLS, ready=False) as server:
        assert not server.get("/readyz").ok
        relay.reset()
        server.wait_until_live("m", 1)


def test_a_profile_gives_the_keys_and_the_endpoint(s3, tmp_path):
    publish(s3)
    env = {k: v for k, v in os.environ.items() if "ACCESS_KEY" not in k and k != "AWS_ENDPOINT_URL"}
    keys = {"Version": 1, "AccessKeyId": "writer", "SecretAccessKey": SECRET}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(
        f"[profile ml]\nregion = eu-west-1\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}\n"
        f"credential_process = cat '{tmp_path}/keys.json'\n"
    )
    env |= {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_ENDPOINT_URL_S3": ""}
    assert "Version 1 is live" in nightgate("status", s3, env=env | {"AWS_PROFILE": "ml"}).stdout
    done = nightgate("status", s3, expect=2, env=env | {"AWS_PROFILE": "other"})
    assert "profile 'other' does not exist" in done.stderr
