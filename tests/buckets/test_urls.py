"""What counts as a bucket's URL, and what a failed request is said to mean. No store is needed."""

import sys
from pathlib import Path

import pytest

from nightgate.cli import main
from nightgate_core.buckets.connections import Connection
from nightgate_core.buckets.failures import BucketRefusal, explain
from nightgate_core.buckets.paths import BucketPath, parse_location
from nightgate_core.errors import InputError
from nightgate_training.config.settings import load_settings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://b/models/m", BucketPath("s3", "b", "models/m")),
        ("S3://b//models/m/", BucketPath("s3", "b", "models/m")),
        ("gs://b", BucketPath("gs", "b")),
        ("az://b/a b/%20#?.csv", BucketPath("az", "b", "a b/%20#?.csv")),
        ("file:///models/m", Path("/models/m")),
        ("models/12:30/m", Path("models/12:30/m")),
    ],
)
def test_a_location_is_read_as_it_is_written(text, expected):
    assert parse_location(text) == expected == parse_location(str(expected))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("hdfs://user:hunter2@host/m", "hdfs:// is not supported"),
        ("https://host/m?sig=hunter2", "https:// is not supported"),
        ("s3a://b/m", "as s3://BUCKET/PATH"),
        ("abfss://c@account/m", "as az://BUCKET/PATH"),
        ("gs:/b/m", "as gs://BUCKET/PATH"),
        ("/jobs/az:/b/m", "as az://BUCKET/PATH"),
        ("s3://key:hunter2/more@b/m", "usual variables"),
        ("az://c/m?sv=1&sig=hunter2", "usual variables"),
        ("s3://", "not the name of a bucket"),
        ("s3://b/../m", "cannot hold"),
        ("s3://b/m\n", "cannot hold"),
    ],
)
def test_any_other_url_is_refused_without_showing_a_secret(text, advice):
    with pytest.raises(InputError, match=advice) as refusal:
        parse_location(text)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "words",
    [
        "train t.csv --label y --export hdfs://host/m",
        "train hdfs://host/t.csv --label y --export m",
        "train t.csv --label y --export m --tensorboard s3://b/logs",
        "convert t.csv -o hdfs://host/t.tfrecord",
        "status ftp://host/m",
        "pin m 1 --state-dir s3://b/state",
        "serve hdfs://host/m",
        "serve . --prediction-log gs://b/log",
    ],
)
def test_no_command_makes_a_folder_of_a_url(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("t.csv").write_text("x,y\n1,2\n")
    assert main(words.split()) == 2
    assert "local path" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_job_file_leaves_urls_as_they_are(tmp_path):
    (job := tmp_path / "job.toml").write_text('data="gs://b/*.csv"\nlabel="y"\nexport="s3://b/m"')
    running = load_settings({}, job).running
    assert (running.data, running.export) == (("gs://b/*.csv",), "s3://b/m")


def test_without_the_extra_the_message_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nightgate_core.buckets.clouds", None)
    with (
        pytest.raises(BucketRefusal, match=r"pip install '\.\[cloud\]'"),
        Connection("s3", "b").request("s3://b"),
    ):
        pass


REQUEST = "Error performing GET https://host/b/oauth2?sig=hunter2 in 1ms - "
ANSWER = REQUEST + "Server returned non-2xx status code: {}: <Code>{}</Code><Token>hunter2</Token>"


@pytest.mark.parametrize(
    ("text", "meaning", "exit_code"),
    [
        (ANSWER.format(403, "SignatureDoesNotMatch"), "denied (403 SignatureDoesNotMatch)", 2),
        (ANSWER.format(400, "ExpiredToken"), "denied (400 ExpiredToken)", 2),
        (ANSWER.format(403, "RequestTimeTooSkewed"), "Set the clock", 2),
        (ANSWER.format(404, "NoSuchBucket"), "the bucket 'b' does not exist at host", 2),
        (ANSWER.format(501, "NotImplemented"), "refused the request", 2),
        (ANSWER.format(503, "SlowDown"), "host answered 503 SlowDown", 1),
        (REQUEST + "Received redirect without LOCATION", "Set AWS_REGION", 2),
        (REQUEST + 'HTTP error ... message: "Connection refused"', "(connection refused)", 1),
        ("Error performing PUT http://role/latest/api/token in 1s", "no credentials", 1),
    ],
)
def test_a_failure_is_explained_without_quoting_the_request(text, meaning, exit_code):
    failure = explain(Exception(text), "s3://b/oauth2")
    assert meaning in str(failure) and "hunter2" not in str(failure)
    assert failure.exit_code == exit_code
