"""What is timed, who takes part, and which of them are compared."""

from dataclasses import dataclass

import numpy as np

OURS, UNCHECKED, EARLIER = "nightgate", "nightgate, no checks", "nightgate, earlier release"
TWO_CORES = "nightgate, two cores"
MOSEC, TREES, MLSERVER, PYTRITON = "Mosec", "Mosec with LightGBM", "MLServer", "PyTriton"
FLASK, BATCHED = "Flask", ", batches of 32"

Entry = tuple[str, str]  # A server, and the dialect in which it is called.


@dataclass(frozen=True)
class Comparison:
    """One row of the report: our entry against the best of `rivals`."""

    title: str
    ours: Entry
    rivals: tuple[Entry, ...]


@dataclass(frozen=True)
class Workload:
    """Requests of one size from so many callers. All its entries take turns in each round."""

    protocol: str
    rows: int
    clients: int
    comparisons: tuple[Comparison, ...]
    calls_each: int = 1  # That one gRPC connection has open at a time.
    has_ids: bool = False

    @property
    def entries(self):
        """nightgate's come first, so that it is idle between rounds and not within them."""
        found = dict.fromkeys(e for c in self.comparisons for e in (c.ours, *c.rivals))
        return sorted(found, key=lambda entry: entry[0] != OURS)

    def __str__(self):
        return f"{self.protocol}/{self.rows}/{self.clients * self.calls_each}"


def against_peers(subject, *, everything):
    """`everything` adds the cases that make a run too long to repeat often."""
    hundreds = _hundreds(subject)
    if subject.name == "large":
        both = Comparison("One gRPC channel", (TWO_CORES, "Predict"), ((OURS, "Predict"),))
        return [Workload("grpc", rows, 1, (both,), 16) for rows in (hundreds // 10, hundreds)]
    sizes = [(1, 1), (1, 64), (hundreds, 8), *[(10_000, 2)] * everything]
    return [
        *(_over_http(subject, *size, everything) for size in sizes),
        *(_over_grpc(*size) for size in sizes),
    ]


def against_no_checks(subject):
    hundreds, found = _hundreds(subject), []
    cases = [
        *(("http", "rows", *size) for size in ((1, 1), (1, 64), (hundreds, 8))),
        ("http", "Arrow", hundreds, 8),
        *(("grpc", "Predict", *size) for size in ((1, 1), (1, 64), (hundreds, 8))),
    ]
    with_ids = [("http", "rows", 1, 64), ("http", "rows", 100, 8), ("grpc", "Predict", 100, 8)]
    for has_ids, group in ((False, cases), (True, with_ids * subject.is_table)):
        for protocol, dialect, rows, clients in group * (subject.name != "large"):
            title = _TITLES[dialect] + ", with ids" * has_ids
            pair = Comparison(title, (OURS, dialect), ((UNCHECKED, dialect),))
            found.append(Workload(protocol, rows, clients, (pair,), has_ids=has_ids))
    return found


_TITLES = {"rows": "HTTP, JSON", "Arrow": "HTTP, Arrow", "Predict": "gRPC"}


def _hundreds(subject):
    return int(np.random.default_rng(subject.seed).integers(200, 400))


def _tuned(server, dialect, rows, clients):
    """Waiting for a batch to fill helps only many callers with few rows each."""
    is_crowd = rows == 1 and clients > 1
    return ((server, dialect), *[(server + BATCHED, dialect)] * is_crowd)


def _over_http(subject, rows, clients, everything):
    size, json = (rows, clients), (OURS, "rows")
    # MLServer does not take tritonclient's binary bodies.
    json_peers = (*_tuned(MLSERVER, "OIP JSON", *size), *[(PYTRITON, "OIP JSON")] * (rows > 1))
    open_peers = ((PYTRITON, "OIP binary"), *json_peers)
    found = [
        Comparison(_TITLES["rows"], json, (*_tuned(MOSEC, "rows", *size), *json_peers)),
        Comparison("Open Inference, HTTP", (OURS, "OIP binary"), open_peers),
    ]
    if rows > 1:
        found.append(Comparison("Open Inference, JSON", (OURS, "OIP JSON"), json_peers))
        found.append(Comparison(_TITLES["Arrow"], (OURS, "Arrow"), (json,)))
        found.append(Comparison(_TITLES["Arrow"], (OURS, "Arrow"), ((EARLIER, "rows"),)))
    if subject.is_table:
        found.insert(1, Comparison(_TITLES["rows"], json, _tuned(TREES, "rows", *size)))
    if everything:
        found.append(
            Comparison("HTTP, columns", (OURS, "columns"), _tuned(MOSEC, "columns", *size))
        )
        found.append(Comparison(_TITLES["rows"], json, ((FLASK, "rows"),)))
    return Workload("http", rows, clients, tuple(found))


def _over_grpc(rows, clients):
    peers = ((PYTRITON, "OIP gRPC"), *_tuned(MLSERVER, "OIP gRPC", rows, clients))
    found = [
        Comparison(_TITLES["Predict"], (OURS, "Predict"), peers),
        Comparison("Open Inference, gRPC", (OURS, "OIP gRPC"), peers),
    ]
    if rows == 1 and clients > 1:  # No peer streams, so this is against their best unary rate.
        found.append(Comparison("gRPC, two streams", (OURS, "stream"), peers))
    return Workload("grpc", rows, clients, tuple(found))
