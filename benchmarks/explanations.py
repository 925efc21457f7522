"""Times `:explain` on 20 columns, and compares its reasons with `shap`'s and with the true ones.

Run it with a Python that has `shap`, which brings pandas. `nightgate` must be on the PATH.
"""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shap

NUMBERS, CATEGORIES = [f"x{i}" for i in range(15)], [f"c{i}" for i in range(5)]
COLUMNS = NUMBERS + CATEGORIES
ROWS, EXPLAINED_ROWS, SHAP_BACKGROUND_ROWS, TIMED_CALLS = 10_000, 10, 500, 200


def true_effects(table: Any) -> Any:
    """Each column's Shapley value. The label is their sum, and 14 of the columns do nothing."""
    effects = np.zeros(table.shape)
    effects[:, 0], effects[:, 1] = 3 * table[:, 0], -2 * table[:, 1]
    effects[:, 2] = table[:, 2] ** 2 - 1
    effects[:, 3] = effects[:, 4] = table[:, 3] * table[:, 4] / 2
    effects[:, 15] = table[:, 15] - 1.5
    return effects


def as_columns(table: Any) -> dict[str, list[Any]]:
    columns = dict(zip(COLUMNS, table.T.tolist(), strict=True))
    return columns | {name: ["abcd"[int(i)] for i in columns[name]] for name in CATEGORIES}


def compare(connection: http.client.HTTPConnection, table: Any) -> None:
    def call(method: str, rows: Any) -> Any:
        body = json.dumps({"inputs": as_columns(rows)}).encode()
        connection.request("POST", f"/v1/models/m:{method}", body)
        return json.load(connection.getresponse())

    seconds = []
    for row in table[:TIMED_CALLS]:
        started = time.perf_counter()
        call("explain", row[None])
        seconds.append(time.perf_counter() - started)
    p50, p95 = np.percentile(seconds, [50, 95]) * 1000
    print(f"One row: median {p50:.1f} ms, 95th percentile {p95:.1f} ms")

    rows = table[:EXPLAINED_ROWS]
    found = call("explain", rows)["explanations"]
    ours = np.array([[row["contributions"][name] for name in COLUMNS] for row in found])
    masker = shap.maskers.Independent(table[-SHAP_BACKGROUND_ROWS:], SHAP_BACKGROUND_ROWS)
    peer = shap.PermutationExplainer(
        lambda x: np.array(call("predict", x)["outputs"]), masker, seed=0
    )
    theirs = peer(rows, max_evals=2 * (2 * len(COLUMNS) + 1), silent=True).values
    truth = true_effects(rows)
    print(f"The label's standard deviation: {true_effects(table).sum(axis=1).std():.2f}")
    for title, one, other in (
        ("nightgate and shap", ours, theirs),
        ("nightgate and the truth", ours, truth),
        ("shap and the truth", theirs, truth),
    ):
        gaps, correlation = np.abs(one - other), np.corrcoef(one.ravel(), other.ravel())[0, 1]
        print(f"{title}: r {correlation:.4f}, mean gap {gaps.mean():.3f}, largest {gaps.max():.3f}")


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    table = np.hstack([random.normal(size=(ROWS, 15)).round(3), random.integers(4, size=(ROWS, 5))])
    label = true_effects(table).sum(axis=1) + random.normal(scale=0.1, size=ROWS)
    pd.DataFrame(as_columns(table) | {"y": label}).to_csv(data := folder / "data.csv", index=False)
    subprocess.run(["nightgate", "train", data, "--label=y", "--export", folder / "m"], check=True)
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        port, grpc_port = one.getsockname()[1], two.getsockname()[1]
    flags = [f"--rest_api_port={port}", f"--port={grpc_port}", "--workers=1"]
    with subprocess.Popen(["nightgate", "serve", str(folder / "m"), *flags]) as server:
        try:
            while server.poll() is None and not is_ready(port):
                time.sleep(0.2)
            compare(http.client.HTTPConnection("127.0.0.1", port), table)
        finally:
            server.terminate()


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
