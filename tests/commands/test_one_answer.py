"""Every type of column, from every kind of caller, gets the answer that `predict` gives."""

import datetime
import io
import json
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightgate_client import CallError, Client
from tests.commands.in_process import nightgate
from tests.support import command
from tests.support.server import Server

BERLIN, TOKYO = map(zoneinfo.ZoneInfo, ("Europe/Berlin", "Asia/Tokyo"))
START = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
MOMENTS = [START + datetime.timedelta(days=17 * n, hours=7 * n) for n in range(4)]
ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}
LONG_ID = 1_234_567_890_123_456_789


def same(value):
    return value


# For each column: its values, how the training table writes one, and the other ways to send one.
COLUMNS = {
    "amount": ([1, 20, 35, 60], same, [float]),
    "member": ([True, False], str, [same, int, float, lambda v: "yn"[not v]]),
    "active": ([True, False], lambda v: "tf"[not v], [same, int, lambda v: str(v).upper()]),
    "city": (["Oslo", "Zürich", "São Paulo"], same, [str.upper, str.swapcase, lambda v: f" {v} "]),
    "country": (["NA", "ZA", "BW", "AO"], same, [str.lower]),
    "store_id": ([1, 2, 30], float, [same, str]),
    "zip": ([7, 10, 501], lambda v: f"{v:05}", [same, float]),
    "merchant_id": ([LONG_ID + n for n in range(3)], same, [str]),
    "day": (
        [moment.date() for moment in MOMENTS],
        lambda v: int(f"{v:%Y%m%d}"),
        [same, str, lambda v: datetime.datetime.combine(v, datetime.time())],
    ),
    "at": (
        MOMENTS,
        lambda v: v.astimezone(BERLIN).isoformat(),
        [same, lambda v: v.astimezone(TOKYO), lambda v: v.astimezone(BERLIN).replace(tzinfo=None)],
    ),
    "seen_at": (
        MOMENTS,
        lambda v: int(v.timestamp()),
        [
            lambda v: v.astimezone(TOKYO),
            lambda v: int(v.timestamp()) * 1000,
            lambda v: v.timestamp(),
        ],
    ),
    "vector": ([[1.0, 0.5], [3.0, -1.0]], same, []),
    "home": ([{"size": 1.5}, {"size": 4.0}], same, []),
}


def table(choices, spellings=None):
    """`choices` has each column's indices into its values, with None for a gap."""
    columns = {}
    for name, (values, written, _) in COLUMNS.items():
        spell = spellings[name] if spellings else written
        columns[name] = [None if i is None else spell(values[i]) for i in choices[name]]
    return columns


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A model in which each value of each column, and each gap, has an effect of its own."""
    folder, random = tmp_path_factory.mktemp("one"), np.random.default_rng(0)
    picks = {name: random.integers(-1, len(spec[0]), 4000) for name, spec in COLUMNS.items()}
    choices = {name: [None if i < 0 else i for i in found] for name, found in picks.items()}
    label = sum(10.0 * found for found in picks.values()) + random.normal(size=4000)
    pl.DataFrame(table(choices) | {"y": label}).write_ndjson(folder / "table.jsonl")
    flags = ("--label=y", "--model=linear", "--epochs=20", "--export", folder / "m")
    command.nightgate("train", folder / "table.jsonl", *flags)
    return folder / "m"


@pytest.fixture(scope="module")
def server(base):
    with Server(base) as running:
        yield running


@pytest.fixture(scope="module")
def clients(server):
    with Client(server.url) as http, Client(f"grpc://{server.grpc_address}") as grpc:
        yield {"HTTP": http, "gRPC": grpc}


def scores(base, path):
    return pl.read_csv(io.StringIO(nightgate("predict", base, path).stdout))["prediction"]


def as_json(columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return json.loads(json.dumps(rows, default=lambda value: value.isoformat()))


def test_every_value_matters_to_the_model(base, tmp_path):
    """Otherwise a value that was misread would go unnoticed below."""
    rows = [
        (name, index) for name, (values, _, _) in COLUMNS.items() for index in range(len(values))
    ]
    choices = {name: [i if name == varied else 0 for varied, i in rows] for name in COLUMNS}
    (tmp_path / "rows.json").write_text(json.dumps(as_json(table(choices))))
    found = dict(zip(rows, scores(base, tmp_path / "rows.json"), strict=True))
    assert min(abs(found[n, i] - found[n, i - 1]) for n, i in rows if i) > 1


@st.composite
def requests(draw):
    rows, has_gaps = draw(st.integers(1, 6)), draw(st.booleans())
    choices, spellings = {}, {}
    for name, (values, written, others) in COLUMNS.items():
        picks = st.sampled_from([*range(len(values)), *[None] * has_gaps])
        choices[name] = draw(st.lists(picks, min_size=rows, max_size=rows))
        spellings[name] = draw(st.sampled_from([written, *others]))
    return choices, spellings


@settings(derandomize=True, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck))
@given(requests())
def test_one_answer_however_a_row_is_sent(base, server, clients, tmp_path, request_):
    choices, spellings = request_
    # The first row shows what a home's fields are, even if every other is missing.
    clean = table({name: [0, *picks] for name, picks in choices.items()})
    (tmp_path / "clean.json").write_text(json.dumps(as_json(clean)))
    expected = scores(base, tmp_path / "clean.json")[1:]
    columns = table(choices, spellings)
    homes = pa.array(columns["home"], pa.struct({"size": pa.float64()}))
    arrow = pa.table(columns | {"home": homes})
    frames = {
        "columns": columns,
        "rows": arrow.to_pylist(),
        "Arrow": arrow,
        "Polars": pl.DataFrame(columns | {"home": homes}),
        "pandas": pd.DataFrame(columns | {"merchant_id": pd.array(columns["merchant_id"])}),
        "pandas on Arrow": arrow.to_pandas(types_mapper=pd.ArrowDtype),
    }
    answers = {
        f"{form} over {protocol}": client.predict("m", data)["prediction"]
        for form, data in frames.items()
        for protocol, client in clients.items()
    }
    answers["JSON"] = server.predict("m", as_json(columns))
    by_column = {name: [row[name] for row in as_json(columns)] for name in columns}
    answers["JSON columns"] = server.post("m:predict", {"inputs": by_column}).json()["outputs"]
    for name, frame in (("Arrow", pl.from_arrow(arrow)), ("Polars", frames["Polars"])):
        reply = server.post("m:predict", frame.write_ipc_stream(None).getvalue(), headers=ARROW)
        answers[f"{name} as a body"] = pl.read_ipc_stream(reply.content)["prediction"]
    pq.write_table(arrow, tmp_path / "arrow.parquet")
    frames["Polars"].write_parquet(tmp_path / "polars.parquet")
    for name in ("arrow.parquet", "polars.parquet"):
        answers[name] = scores(base, tmp_path / name)
    flat = frames["pandas"].rename(columns={"home": "home.size"})
    flat["home.size"] = [home and home["size"] for home in columns["home"]]
    flat.to_csv(tmp_path / "pandas.csv")
    answers["pandas.csv"] = scores(base, tmp_path / "pandas.csv")
    for way, answer in answers.items():
        np.testing.assert_allclose(answer, expected, atol=1e-3, err_msg=way)


def test_an_arrow_body_is_explained_as_json_is(server):
    columns = table(dict.fromkeys(COLUMNS, (0, None, 1)))
    body = pl.DataFrame(columns).write_ipc_stream(None).getvalue()
    expected = server.post("m:explain", {"instances": as_json(columns)}).json()["explanations"]
    assert server.post("m:explain", body, headers=ARROW).json()["explanations"] == expected


def test_an_id_that_lost_its_digits_is_refused_everywhere(base, server, clients, tmp_path):
    choices = dict.fromkeys(COLUMNS, (0, None))
    frame = pd.DataFrame(table(choices))
    assert frame["merchant_id"].dtype == float
    for client in clients.values():
        with pytest.raises(CallError, match="lost digits"):
            client.predict("m", frame)
    row = as_json(table(choices))[0] | {"merchant_id": float(LONG_ID)}
    assert "lost digits" in server.post("m:predict", {"instances": [row]}).json()["error"]
    frame.to_parquet(tmp_path / "rows.parquet")
    assert "lost digits" in nightgate("predict", base, tmp_path / "rows.parquet", expect=2).stderr


def test_a_bad_date_is_refused_without_tensorflows_internals(clients):
    columns = table(dict.fromkeys(COLUMNS, (0,))) | {"at": ["03/04/2024"]}
    for client in clients.values():
        with pytest.raises(CallError, match=r"Input at must be missing, .*:00Z\.$") as caught:
            client.predict("m", columns)
        assert "assertion" not in str(caught.value)
