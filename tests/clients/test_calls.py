"""Retries, splitting and settings, with the test standing in for the network."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from nightgate_client import CallError, Client, Tls
from nightgate_client.calls import Calls
from nightgate_client.http_transports import _outcome
from nightgate_client.messages import Reply, Target
from nightgate_client.settings import Settings

COLUMN = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": "-1"}]}}
SIGNATURES = {"serving_default": {"inputs": {"x": COLUMN}, "outputs": {"y": COLUMN}}}
METADATA = {
    "model_spec": {"version": "1"},
    "metadata": {"signature_def": {"signature_def": SIGNATURES}},
}


def predict(data, script, **options):
    """Each request meets the next of `script`: an error code, or a version to multiply by."""
    call = Calls(Settings("http://localhost", **options)).predict(Target("m"), data, None)
    next(call)
    step = call.send(Reply(json.dumps(METADATA).encode()))
    try:
        while True:
            if isinstance(version := script.pop(0), str):
                step = call.send(CallError(version, "scripted"))
            else:
                outputs = [x * version for x in json.loads(step.request.body)["inputs"]["x"]]
                step = call.send(Reply(json.dumps({"outputs": outputs}).encode(), str(version)))
    except StopIteration as end:
        assert not script
        return end.value


def test_one_version_scores_every_part():
    answer = predict([1, 2, 3], [1, 2, 2, 2], max_rows=2)
    assert (answer.version, answer["y"].tolist()) == (2, [2, 4, 6])
    with pytest.raises(CallError, match="ABORTED"):
        predict([1, 2, 3], [1, 2] * 4, max_rows=2)


@pytest.mark.parametrize("rows_are_good", [True, False])
def test_a_frame_goes_as_arrow_until_only_json_works(rows_are_good):
    calls, frame = Calls(Settings("http://localhost")), pl.DataFrame({"x": [1.0]})
    refusal, metadata = CallError("INVALID_ARGUMENT", "no"), Reply(json.dumps(METADATA).encode())
    call = calls.predict(Target("m"), frame, None)
    next(call)
    assert pl.read_ipc_stream(call.send(metadata).request.body).equals(frame)
    assert call.send(refusal).request.content_type == "application/json"
    with pytest.raises(StopIteration if rows_are_good else CallError):
        call.send(Reply(b'{"outputs": [1]}', "1") if rows_are_good else refusal)
    next_type = next(calls.predict(Target("m"), frame, None)).request.content_type
    assert ("arrow" in next_type) != rows_are_good


@pytest.mark.parametrize(
    ("statuses", "version", "keeps_arrow"),
    [
        *(([status], "1", False) for status in (400, 415, 422, 501)),
        *(([status], "1", True) for status in (403, 404, 409, 429, 500, 507)),
        ([200, 400], "1", True),
        ([400], "2", True),
    ],
)
def test_only_a_refusal_of_arrow_itself_ends_its_use(statuses, version, keeps_arrow):
    calls, frame = Calls(Settings("http://localhost")), pl.DataFrame({"x": [1.0]})
    table = pl.DataFrame({"y": [1.0]}).write_ipc_stream(None).getvalue()

    def sends_arrow(status):
        call, sent = calls.predict(Target("m"), frame, None), []
        with contextlib.suppress(StopIteration):
            request = next(call).request
            while True:
                sent.append("arrow" in request.content_type)
                if not request.body:
                    reply = Reply(json.dumps(METADATA).encode())
                elif sent[-1]:
                    reply = _outcome(status, table, "1")
                else:
                    reply = Reply(b'{"outputs": [1]}', version)
                request = call.send(reply).request
        return any(sent)

    assert all(map(sends_arrow, statuses)) and sends_arrow(200) == keeps_arrow


def test_the_classes_are_those_of_the_version_that_answered():
    def metadata(version, classes):
        fields = {
            "model_spec": {"version": version},
            "metadata": METADATA["metadata"] | {"classes": classes},
        }
        return Reply(json.dumps(fields).encode())

    call = Calls(Settings("http://localhost")).predict(Target("m"), [1], None)
    next(call)
    call.send(metadata("1", ["a", "b"]))
    assert call.send(Reply(b'{"outputs": [1]}', "2")).request.path.endswith("/versions/2/metadata")
    with pytest.raises(StopIteration) as end:
        call.send(metadata("2", ["b", "a"]))
    assert end.value.value.classes == ("b", "a")


def test_a_request_over_the_size_limit_is_halved():
    assert predict([1] * 100, [1] * 4, max_request_bytes=200)["y"].tolist() == [1] * 100


def test_only_unavailable_is_retried_and_only_so_often():
    assert predict([1], ["UNAVAILABLE", "UNAVAILABLE", 1], retries=2).version == 1
    with pytest.raises(CallError, match="UNAVAILABLE"):
        predict([1], ["UNAVAILABLE", "UNAVAILABLE", 1], retries=1)
    for code in ("INTERNAL", "DEADLINE_EXCEEDED", "NOT_FOUND", "RESOURCE_EXHAUSTED"):
        with pytest.raises(CallError, match=code):
            predict([1], [code, 1])


@pytest.mark.parametrize(
    ("url", "options", "fault"),
    [
        ("localhost:8500", {}, "must start with"),
        ("grpc://localhost:8500/v1", {}, "a host and a port"),
        ("http://localhost", {"tls": Tls()}, "tls needs https"),
        ("http://localhost", {"token": "a\nb"}, "one line"),
        ("http://localhost", {"max_rows": 0}, "max_rows must be above zero"),
    ],
)
def test_bad_settings_are_refused_at_once(url, options, fault):
    with pytest.raises(ValueError, match=fault):
        Client(url, **options)


def test_the_clients_messages_are_the_servers(tmp_path):
    root, fresh = Path(__file__).resolve().parents[2], tmp_path / "protos.binpb"
    flags = (f"-I{root}/proto", "--include_imports", f"--descriptor_set_out={fresh}")
    protos = sorted(root.glob("proto/nightgate_proto/*.proto"))
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *protos], check=True)
    shipped = root / "clients/python/nightgate_client/protos.binpb"
    assert shipped.read_bytes() == fresh.read_bytes(), "Run `make stubs`."
