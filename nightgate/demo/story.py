"""Each step runs a real command, and fails the demo if it does not go as told."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nightgate_core.errors import EXIT_REFUSED, NightgateError

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

from nightgate.demo.callers import DemoTraffic
from nightgate.demo.customers import LABEL, Row, write_table

_MODEL = "churn"
_BASE = f"models/{_MODEL}"
_QUICKLY = ("--workers", "2", "--no-ensemble")
_TRAIN = ("train", "customers.csv", "--label", LABEL, "--export", _BASE, *_QUICKLY)
_CUSTOMER: Row = {
    "months": 3,
    "monthly_fee": 80,
    "support_calls": 2,
    "plan": "monthly",
    "region": "east",
}
_WAIT_SECONDS = 60


def tell_story(*, keep: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the server is stopped too.
    with (
        tempfile.TemporaryDirectory(prefix="nightgate-demo-") as scratch,
        contextlib.chdir(scratch),
    ):
        _step("1. Train on 8,000 generated customers, with two workers", *_TRAIN)
        _train(8000)
        grpc_port, http_port = _ports(prefer_usual=keep)
        serve = ("serve", "models", "--port", str(grpc_port), "--rest_api_port", str(http_port))
        _step("2. Serve it, and call it over both protocols", *serve)
        with _running("nightgate", *serve, "--state-dir", "state") as server:
            callers = DemoTraffic(_MODEL, grpc_port, http_port)
            _call_once(callers)
            callers.start()
            _retrain(callers)
            _drop_in_a_collapsed_model(callers)
            callers.stop()
            _sum_up(callers)
            if keep:
                print(f"\nThe dashboard is at http://127.0.0.1:{http_port}/")
                print(f"The files are in {scratch}. Press Ctrl-C to stop.", flush=True)
                with contextlib.suppress(KeyboardInterrupt):
                    server.wait()


def _train(rows: int) -> int:
    write_table(Path("customers.csv"), rows)
    outcome = _run(*_TRAIN, expect=0)
    auc, reason = outcome["metrics"]["auc"], outcome["verdict"]["reason"]
    _say(f"Published version {outcome['version']}, with AUC {auc:.3f}. {reason}")
    return int(outcome["version"])


def _call_once(callers: DemoTraffic) -> None:
    _wait_for(lambda: callers.sanity()["live_version"], "the server to start")
    _say(json.dumps(_CUSTOMER))
    for protocol, call in (("HTTP", callers.over_http), ("gRPC", callers.over_grpc)):
        version, risk = call(_CUSTOMER)
        _say(f"{protocol}: version {version} gives a {risk:.1%} chance of leaving.")


def _retrain(callers: DemoTraffic) -> None:
    _step("3. Retrain on 10,000 customers while both callers keep calling", *_TRAIN)
    version = _train(10_000)
    _wait_for(lambda: callers.answers[version], f"version {version} to go live")
    _say(f"The server swapped to version {version} by itself.")


def _drop_in_a_collapsed_model(callers: DemoTraffic) -> None:
    publish = ("publish", "collapsed", _BASE, "--data", "customers.csv", "--label", LABEL)
    _step(
        "4. A retrain collapses: it loads without error, and predicts 0.00003 for everyone",
        *publish,
    )
    with _running("nightgate.demo.collapsed", "collapsed") as exporting:
        exporting.wait()
    outcome = _run(*publish, expect=EXIT_REFUSED)
    _say(f"Refused, with exit code {EXIT_REFUSED}. {_first_objection(outcome['verdict'])}")

    number = outcome["version"] + 1
    _step("5. Someone copies it in by hand")
    print(f"   $ mv collapsed {_BASE}/{number}")
    Path("collapsed").rename(f"{_BASE}/{number}")

    def refusal() -> Any:
        newest = callers.sanity()["versions"][0]
        return newest if (newest["version"], newest["verdict"]) == (number, "refused") else None

    objection = _first_objection(_wait_for(refusal, "a refusal"))
    _say(f"The server replayed recent requests on it, and refused it. {objection}")
    if callers.answers[number]:
        raise NightgateError("The collapsed model answered a caller.")


def _sum_up(callers: DemoTraffic) -> None:
    answers = " and ".join(f"{n:,} by version {v}" for v, n in sorted(callers.answers.items()))
    print(f"\nCalls answered: {answers}. Calls failed: {callers.failures}.")
    if callers.failures:
        raise NightgateError("No call should have failed.")
    print("Next, with your own table: nightgate train DATA.csv --label COLUMN --export models/NAME")


def _first_objection(verdict: Any) -> str:
    return str(next(f["message"] for f in verdict["findings"] if f["status"] == "refused"))


def _step(title: str, *command: str) -> None:
    print(f"\n{title}" + (f"\n   $ nightgate {' '.join(command)}" if command else ""), flush=True)


def _say(text: str) -> None:
    print(textwrap.fill(text, 100, initial_indent="   ", subsequent_indent="   "), flush=True)


def _run(*words: str, expect: int) -> Any:
    with _running("nightgate", *words, "--json") as process:
        output = process.communicate()[0]
        if process.returncode != expect:
            raise NightgateError(f"{words[0]} exited with {process.returncode}. {output}")
    return json.loads(output)


@contextlib.contextmanager
def _running(module: str, *words: str) -> Iterator["subprocess.Popen[str]"]:
    """What it logs is shown only if something goes wrong."""
    # Settings meant for a real deployment must not lock the demo out, or page anyone.
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith("NIGHTGATE_") and k != "TF_CONFIG"
    }
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", module, *words]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
        )
        try:
            yield process
        except NightgateError:
            log.seek(0)
            print(log.read(), file=sys.stderr)
            raise
        finally:
            process.terminate()
            process.wait()


def _wait_for(condition: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            if value := condition():
                return value
        time.sleep(0.1)
    raise NightgateError(f"Waited {_WAIT_SECONDS} s for {what}.")


def _ports(*, prefer_usual: bool) -> tuple[int, int]:
    for wanted in ((8500, 8501), (0, 0))[not prefer_usual :]:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", wanted[0])) as first,
            socket.create_server(("127.0.0.1", wanted[1])) as second,
        ):
            return first.getsockname()[1], second.getsockname()[1]
    raise NightgateError("No loopback port is free.")
