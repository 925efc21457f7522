"""Each night records how the candidate compares, and how earlier versions did on later rows."""

import datetime
import json
import tempfile

import msgspec
import polars as pl
import pytest

from nightgate_core.versions.current import LocalVersion
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import read_manifest
from nightgate_training.config.settings import Learning
from nightgate_training.preparation.inheritance import Incumbent
from nightgate_training.preparation.prepare import prepare
from nightgate_training.tables import open_table
from tests.commands.in_process import nightgate
from tests.training.support import customers, saved


def test_the_record_of_two_nights(two_nights, tmp_path):
    first, second = open_store(two_nights.base).nights(30)
    assert (first.version, first.difference, first.later) == (1, None, ())
    assert (second.version, second.incumbent, second.difference.change) == (2, 1, "no_change")
    assert second.difference.candidate == pytest.approx(second.held_out.metrics["log_loss"])
    assert sum(each.rows for each in second.slices["region"].values()) == second.held_out.rows

    data = saved(two_nights.table[4000:6000], tmp_path / "later.csv")
    direct = json.loads(nightgate("evaluate", two_nights.base / "1", data, "--json").stdout)
    (later,) = second.later
    assert (later.version, later.score.rows) == (1, 2000)
    assert later.score.metrics == pytest.approx(direct["metrics"], rel=1e-4)
    assert later.expected == pytest.approx(first.held_out.metrics["log_loss"])


def test_nights_come_in_order_and_an_unreadable_one_is_passed_over(base):
    store = open_store(base)
    store.record_night(msgspec.structs.replace(store.nights(1)[0], version=10))
    (base / ".nightgate/nights/3.json").write_text("{")
    (base / ".nightgate/nights/4.json").write_text('{"format": 2}')
    assert [night.version for night in store.nights(4)] == [2, 10]


def dated(rows):
    days = datetime.date(2026, 1, 1) + pl.duration(days=pl.int_range(rows) // 100)
    return customers(6000)[:rows].drop("spend").with_columns(day=days)


def plain(rows, seed=0):
    return customers(6000, seed)[:rows].drop("spend")


@pytest.mark.parametrize(
    ("then", "tonight", "rows"),
    [
        (dated(3000), dated(3700), 700),
        (dated(3000), dated(3000), 0),
        (plain(3000), plain(3700).sample(fraction=1, shuffle=True, seed=0), 700),
        (plain(3000), plain(3700)[700:], 700),
        (plain(3000), plain(3000, seed=1), 3000),
        (plain(3000), plain(3700).with_columns(pl.col("visits") + 1), 0),
        (plain(3000).drop("age", "visits"), plain(3700).drop("age", "visits"), 0),
    ],
    ids=["dates", "no news", "shuffled", "window", "all new", "changed key", "no key"],
)
def test_which_rows_are_later(two_nights, tmp_path, then, tonight, rows):
    def prepared(frame, incumbent, earlier=()):
        table, learning = (
            open_table([saved(frame, tmp_path / "t.csv")]),
            Learning(label=("churned",)),
        )
        with tempfile.TemporaryFile() as spool:
            options = {"workers": 1, "spool_file": spool.fileno(), "earlier": earlier}
            return prepare(table, None, learning, incumbent, **options)

    before = prepared(then, Incumbent())
    if before.keys:
        before.keys.save(tmp_path)
    facts = before.evidence
    manifest = msgspec.structs.replace(read_manifest(two_nights.base / "1"), sources=facts.sources)
    incumbent = Incumbent(facts.schema, before.inheritance, 0, facts.sources)
    later = prepared(tonight, incumbent, [LocalVersion(1, tmp_path, manifest, "")]).evidence.later
    assert sum(len(each.truth.labels) for each in later) == pytest.approx(rows, abs=2)
