"""Times swaps from a bucket, and counts an idle server's requests. It needs SeaweedFS's `weed`."""

import argparse
import collections
import contextlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.serving.report import print_table
from nightgate_core.buckets.paths import BucketPath
from nightgate_core.versions import controls
from nightgate_core.versions.locations import open_store
from tests.support import buckets, models
from tests.support.server import Server

_BUCKET = BucketPath("s3", buckets.BUCKETS["s3"])
_SWAPS = 3


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.buckets", description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[0, 50, 200])
    parser.add_argument("--idle-seconds", type=float, default=1800, help="0 skips that part")
    options = parser.parse_args()
    if not buckets.is_isolated():
        command = [sys.executable, "-m", "benchmarks.buckets", *sys.argv[1:]]
        sys.exit(buckets.run_isolated(command).returncode)
    # Only the idle server goes through the relay that counts requests, because that is slow.
    relayed = {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]}
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{buckets.SEAWEED_PORT}"
    with buckets.seaweed(), tempfile.TemporaryDirectory() as folder:
        rows = [
            [f"{megabytes} MB", kind, *swaps(parent / f"{megabytes}/m", model_of(megabytes))]
            for megabytes in options.megabytes
            for kind, parent in (("Directory", Path(folder)), ("Bucket", _BUCKET))
        ]
        columns = ["Publishing (s)", "Published to live (s)", "Manager's CPU (s)", "Its peak (MB)"]
        if rows:
            print_table(["Weights", "Store", *columns], rows)
        if options.idle_seconds:
            at_the_default_pace(_BUCKET / "idle/m", relayed, options.idle_seconds)


def model_of(megabytes):
    """Random weights, so that nothing on the way can compress them."""
    module = tf.Module()
    weights = np.random.default_rng(0).random(max(megabytes * 250_000, 4), np.float32)
    module.weights = tf.Variable(weights)

    def serve(x):
        return {"y": tf.linalg.matvec(x, tf.gather(module.weights, tf.range(4)))}

    return models.export(module, serving_default=(serve, {"x": tf.TensorSpec([None, 4])}))


def publish(base, model):
    """Returns the version, and the seconds that the store took over it."""
    with (store := open_store(base)).reserve() as attempt:
        shutil.copytree(model, attempt.export)
        started = time.monotonic()
        store.commit(attempt)
        return attempt.number, time.monotonic() - started


def seconds_until_live(server, version):
    started = time.monotonic()
    while True:
        answer = server.post("m:predict", {"instances": models.rows(1)})
        answer.raise_for_status()
        if answer.headers["X-Model-Version"] == str(version):
            return time.monotonic() - started
        time.sleep(0.05)


def swaps(base, model):
    """The medians. Polling is quick, so that a swap's time is nearly all work."""
    publish(base, model)
    times = []
    with (
        contextlib.redirect_stdout(None),
        Server(base, "--file_system_poll_wait_seconds=0.1") as server,
    ):
        manager = Path("/proc", str(server.pids("manager")[0]))
        for _ in range(_SWAPS):
            version, publishing = publish(base, model)
            before = _cpu_seconds(manager)
            swapping = seconds_until_live(server, version)
            times.append((publishing, swapping, _cpu_seconds(manager) - before))
        peak = int((manager / "status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
    return [*map("{:.2f}".format, np.median(times, axis=0)), peak]


def at_the_default_pace(base, env, idle_seconds):
    """Each change is made just after a listing, which is the worst moment for it."""
    relay, model = buckets.Relay("s3"), model_of(0)

    def wait_for_a_listing():
        relay.reset()
        while not any(line.endswith("idle%2Fm%2F") for line in relay.requests[:]):
            time.sleep(0.05)
        time.sleep(0.2)

    publish(base, model)
    with contextlib.redirect_stdout(None), Server(base, env=env) as server:
        wait_for_a_listing()
        swap = seconds_until_live(server, publish(base, model)[0])
        wait_for_a_listing()
        controls.roll_back(open_store(base), None, None)
        rollback = seconds_until_live(server, 1)
        relay.reset()
        time.sleep(idle_seconds)
        counts = collections.Counter(map(_kind_of, relay.requests))
    print(f"A new version was live after {swap:.1f} s, and a rollback after {rollback:.1f} s.")
    daily = counts.total() * 86_400 / idle_seconds
    print(f"{dict(counts)} in the next {idle_seconds:g} s: {daily:,.0f} requests a day.")


def _kind_of(request):
    return "LIST" if "list-type" in request else request.split()[0]


def _cpu_seconds(process):
    fields = (process / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    main()
