"""The life of a gRPC call: how it starts, how it is cut short, and what it leaves behind."""

import os
import queue
import signal
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from nightgate_proto import gate_pb2
from tests.support.command import eventually
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

PREDICT = "/tensorflow.serving.PredictionService/Predict"
STATUS = "/tensorflow.serving.ModelService/GetModelStatus"
STREAM = "/nightgate.Gate/PredictStream"


@pytest.fixture
def stubs(usual_server):
    with Stubs(usual_server.grpc_address) as stubs:
        yield stubs


def stream(channel, messages):
    call = channel.stream_stream(
        STREAM, lambda message: message.SerializeToString(), gate_pb2.PredictReply.FromString
    )
    return call(messages, 120)


def test_an_unknown_method_or_health_name_is_refused(stubs):
    unknown = stubs.channel.unary_unary("/nightgate.Gate/Nothing").future(b"", 30)
    assert unknown.code() == grpc.StatusCode.UNIMPLEMENTED
    check = health_pb2_grpc.HealthStub(stubs.channel).Check
    unknown = check.future(health_pb2.HealthCheckRequest(service="nothing"), 30)
    assert unknown.code() == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize("path", [PREDICT, STATUS])
def test_a_unary_call_needs_a_message(stubs, path):
    call = stubs.channel.stream_unary(path).future(iter(()), 30)
    assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "no request message" in call.details()


def test_a_compressed_message_is_read(stubs):
    message = predict_request("echo", x=[1.5] * 1000)
    assert list(stubs.predict(message, compression=grpc.Compression.Gzip)[1]["y"]) == [1.5] * 1000


def test_a_stream_answers_each_message_before_the_next_is_sent(stubs):
    waiting = queue.SimpleQueue()
    replies = stream(stubs.channel, iter(waiting.get, None))
    for burst in (1, 40, 1, 3):
        for value in range(burst):
            waiting.put(predict_request("echo", x=[float(value)]))
        answered = [next(replies).response.outputs["y"].float_val[0] for _ in range(burst)]
        assert answered == list(range(burst))
    waiting.put(None)
    assert list(replies) == [] and replies.code() == grpc.StatusCode.OK
    assert list(stream(stubs.channel, iter(()))) == []


def test_a_stream_may_begin_with_replies_that_are_ready_together(stubs):
    messages = [predict_request("slow", x=[5e4]), predict_request("nothing", x=[1.0])]
    for _ in range(3):
        replies = stream(stubs.channel, iter(messages))
        assert [reply.WhichOneof("result") for reply in replies] == ["response", "error"]


def test_a_stream_stops_reading_from_a_caller_who_does_not(zoo):
    message, sent = predict_request("echo", x=[1.5] * 100_000), []

    def messages():
        for number in range(500):
            sent.append(number)
            yield message

    def has_stalled():
        before = len(sent)
        time.sleep(0.5)
        return 0 < before == len(sent)

    # With its probe on, gRPC's own windows grow to hold hundreds of these.
    flags = ("--max-request-bytes=1000000", "--grpc_channel_arguments=grpc.http2.bdp_probe=0")
    with (
        Server(zoo / "echo", *flags) as server,
        grpc.insecure_channel(server.grpc_address, [("grpc.http2.bdp_probe", 0)]) as channel,
    ):
        replies = stream(channel, messages())
        eventually(has_stalled)
        assert len(sent) < 50
        assert sum(reply.HasField("response") for reply in replies) == 500


def test_a_stop_answers_every_call_that_is_waiting(zoo):
    with Server(zoo / "echo") as server, Stubs(server.grpc_address) as stubs:
        message, (pid,) = predict_request("echo", x=[1.5] * 5000), server.pids("worker")
        stubs.predict(message)
        os.kill(pid, signal.SIGSTOP)
        calls = [stubs.prediction.Predict.future(message, 60) for _ in range(200)]
        for number in (signal.SIGTERM, signal.SIGCONT):
            os.kill(pid, number)
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_cancelled_calls_are_not_run_and_do_not_hold_up_a_stop(zoo):
    with Server(zoo / "slow", "--drain-timeout=300") as server:
        with Stubs(server.grpc_address) as stubs:
            message, waiting = predict_request("slow", x=[5e5]), queue.SimpleQueue()
            for _ in range(250):
                waiting.put(message)
            calls = [stubs.prediction.Predict.future(message) for _ in range(250)]
            watch = health_pb2_grpc.HealthStub(stubs.channel).Watch(health_pb2.HealthCheckRequest())
            replies = stream(stubs.channel, iter(waiting.get, None))
            next(watch)
            eventually(lambda: any(call.done() for call in calls))
            for call in (*calls, watch, replies):
                call.cancel()
            waiting.put(None)

            # Running them all would take minutes.
            assert stubs.predict(predict_request("slow", x=[2.0]), timeout=30)[1]["y"] == [2]
        server.process.terminate()
        assert server.process.wait(30) == 0
