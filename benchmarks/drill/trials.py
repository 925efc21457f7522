"""Offers candidates to a real server that has callers, and reports what became of each.

Every trial is a model of its own, so that one server runs many of them side by side.
"""

import contextlib
import io
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.support.command import eventually
from tests.support.server import Server

_TRIALS_A_SERVER = 16
_BETWEEN_BURSTS_SECONDS = 0.6  # Longer than a worker's reports are apart.
_LAST_REPLAY_SECONDS = 3


@dataclass(frozen=True)
class Trial:
    """`install` and `offer` put a version in a model's directory.

    `offer` returns the version's number, or the reason if the publisher refused it. `before` and
    `after` are the traffic on either side of the switch: bursts, each a list of request bodies.
    """

    kind: str
    way: str
    case: str
    install: Callable
    offer: Callable
    before: list
    after: list


@dataclass(frozen=True)
class Objection:
    stage: str  # "before publishing", "before switching" or "after switching".
    reason: str


@contextlib.contextmanager
def serving(path):
    with contextlib.redirect_stdout(io.StringIO()), Server(path) as server:  # It prints its log.
        yield server


def run_trials(trials):
    """Yields each trial with the gate's objection, or with None if its candidate stayed live."""
    trials = iter(trials)
    while batch := list(itertools.islice(trials, _TRIALS_A_SERVER)):
        with tempfile.TemporaryDirectory() as folder:
            bases = [Path(folder, f"trial{place}") for place in range(len(batch))]
            for trial, base in zip(batch, bases, strict=True):
                trial.install(base)
            with serving(folder) as server, ThreadPoolExecutor(len(batch)) as pool:
                list(pool.map(_call, [server] * len(batch), bases, (t.before for t in batch)))
                offered = [trial.offer(base) for trial, base in zip(batch, bases, strict=True)]
                outcomes = list(pool.map(_follow, [server] * len(batch), bases, batch, offered))
        yield from zip(batch, outcomes, strict=True)


def _call(server, base, bursts):
    with requests.Session() as session:
        session.trust_env = False
        for burst in bursts:
            for body in burst:
                session.post(f"{server.url}/v1/models/{base.name}:predict", json.dumps(body))
            time.sleep(_BETWEEN_BURSTS_SECONDS)


def _follow(server, base, trial, version):
    if isinstance(version, str):
        return Objection("before publishing", version)

    def entry():
        time.sleep(0.3)
        with requests.Session() as session:
            session.trust_env = False
            report = session.get(f"{server.url}/v1/models/{base.name}/sanity").json()
        return next((e for e in report.get("versions", ()) if e["version"] == version), None)

    def is_settled():
        found = entry()
        return found and found["state"] != "LOADING" and found["verdict"] != "waiting" and found

    # A version that is listed as ended, with no objection, is one that has yet to be looked at.
    found = eventually(lambda: (e := is_settled()) and (_is_live(e) or _is_out(e)) and e, 120)
    if _is_out(found):
        return Objection("before switching", found["reason"])
    if trial.after:
        _call(server, base, trial.after)
        time.sleep(_LAST_REPLAY_SECONDS)
    found = eventually(entry, 120)
    return Objection("after switching", found["reason"]) if _is_out(found) else None


def _is_live(entry):
    return entry["state"] == "AVAILABLE"


def _is_out(entry):
    return entry["verdict"] in ("refused", "held", "failed", "rolled_back", "warned")
