"""The record of served answers: its hashes, its files, and how labels are joined to it."""

import json
import time

import numpy as np
import polars as pl
import pytest

from nightgate_core.data.row_ids import NO_ID, hash_ids
from nightgate_core.errors import NightgateError
from nightgate_core.versions.answers import AnswerBlock
from nightgate_core.versions.locations import open_store
from tests.commands.in_process import nightgate
from tests.training.support import predict, saved

DAY = 86_400
ODD_IDS = [
    "a",
    "süd",
    "a\0",
    "x" * 8,
    "x" * 64,
    "x" * 65,
    "x" * 500,
    "x" * 501,
    0,
    -1,
    7,
    "7",
    2**63,
    2**70,
]


def test_a_hash_depends_on_the_id_alone():
    together = hash_ids(ODD_IDS).tolist()
    assert together == [hash_ids([each])[0] for each in ODD_IDS]
    assert len({*together, NO_ID}) == len(ODD_IDS) + 1
    assert hash_ids([7.0, "süd".encode()]).tolist() == hash_ids([7, "süd"]).tolist()
    assert not hash_ids([None, "", 0.5, 1e300, float("nan"), [1], {"a": 1}]).any()


@pytest.mark.parametrize("length", [1, 7, 8, 9, 36, 64, 65])
def test_ids_of_one_length_hash_as_they_do_among_others(length):
    ids = [letter * length for letter in "abc"]
    assert hash_ids(ids).tolist() == hash_ids([*ids, "x" * 20])[:-1].tolist()
    uneven = [ids[0] + "a", ids[1][1:], ids[2]]  # Their total is the same.
    assert hash_ids(uneven).tolist() == [hash_ids([each])[0] for each in uneven]


def test_hashes_are_as_they_were_stored():
    assert hash_ids([7, "customer-0001"]).tolist() == [2196248675405119960, 7190486480086279816]


@pytest.mark.parametrize("spell", [int, str, "order-{:012}".format, "{0:08}{0:08}".format])
def test_ids_in_a_run_do_not_collide(spell):
    assert len(np.unique(hash_ids(list(map(spell, range(100_000)))))) == 100_000


def block(ids, chances, version=2, days_ago=0):
    table = np.column_stack([1 - np.asarray(chances), chances]).astype("<f4")
    about = time.time() - days_ago * DAY, version, ("churned",), ("no", "yes")
    return AnswerBlock(*about, hash_ids(list(ids)).tobytes(), table.tobytes())


def stored(store):
    return [each for name in store.answer_files() for each in store.answers(name)]


def test_a_file_that_a_crash_cut_short_keeps_its_whole_blocks(base):
    store, blocks = open_store(base), [block([n], [0.5]) for n in range(3)]
    store.record_answers(blocks[:1])
    store.record_answers(blocks[1:])
    (path,) = (base / ".nightgate/answers").iterdir()
    content, counts = path.read_bytes(), []
    for size in range(len(content) + 1):
        path.write_bytes(content[:size] + bytes(size % 2 * 20))
        counts.append(len(found := stored(store)))
        assert found == blocks[: len(found)]
    assert {*counts} == {0, 1, 2, 3}
    path.write_bytes(content.replace(b'"format":1', b'"format":2'))
    with pytest.raises(NightgateError, match="Upgrade"):
        stored(store)


def test_old_answers_are_removed_when_a_writer_begins_a_file(base):
    folder = base / ".nightgate/answers"
    folder.mkdir()
    old, recent = (folder / f"{time.time() - d * DAY:.0f}-{'0' * 32}.answers" for d in (46, 44))
    old.touch(), recent.touch()
    open_store(base).record_answers([block([1], [0.5])])
    assert (old.exists(), recent.exists()) == (False, True)
    (base / "gate.toml").write_text("keep_answers_days = 7")
    open_store(base).remove_old_answers()
    assert len(list(folder.iterdir())) == len(stored(open_store(base))) == 1


@pytest.fixture
def outcomes(base, tmp_path):
    def run(table, *blocks):
        open_store(base).record_answers(blocks)
        data = saved(table, tmp_path / "labels.csv")
        return json.loads(nightgate("outcomes", base, data, "--json").stdout)

    return run


def test_the_join(outcomes):
    ids = ["7.0", "007", "b", "b", "c", "c", None, "never served"]
    table = pl.DataFrame({"id": ids, "churned": ["yes", "no", "no", "no", "no", "yes", "no", "no"]})
    found = outcomes(
        table,
        block([7, "b", "c", "unlabelled"], [0.1, 0.2, 0.5, 0.5], days_ago=1),
        block(["7"], [0.9]),
        block(["007"], [0.3], version=1),
    )
    counts = [found[key] for key in ("labelled_rows", "ambiguous_ids", "matched_rows", "answers")]
    assert (counts, found["skewed_rows"]) == ([4, 1, 3, 6], None)
    losses = {each["version"]: each["metrics"]["log_loss"] for each in found["versions"]}
    assert losses == pytest.approx({1: -np.log(0.7), 2: -np.log([0.9, 0.8]).mean()}, rel=1e-5)
    assert [(d["version"], d["coverage"]) for d in found["days"]] == [(2, 0.5), (1, 1), (2, 1)]


@pytest.mark.parametrize(
    ("story", "alerts"),
    [("sound", []), ("fall", ["outcomes"]), ("positives first", []), ("few", [])],
)
def test_only_a_real_fall_raises_an_alert(two_nights, outcomes, story, alerts):
    rows = two_nights.unseen
    chances = predict(two_nights.results[1], rows)[:, 1]
    labels, is_today = rows["churned"].to_numpy(), np.arange(len(rows)) >= 1000
    if story in ("fall", "few"):
        labels = np.where(is_today, np.random.default_rng(0).permutation(labels), labels)
    has_label = {
        "positives first": ~is_today | (labels == "yes") | (np.arange(len(rows)) % 10 == 0),
        "few": np.arange(len(rows)) >= 1950,
    }.get(story, np.ones(len(rows), bool))
    table = rows.with_columns(churned=labels).filter(has_label)
    ids = rows["id"].to_list()
    found = outcomes(
        table, block(ids[:1000], chances[:1000], days_ago=1), block(ids[1000:], chances[1000:])
    )
    assert (list(found["alerts"]), found["skewed_rows"]) == (alerts, 0)
    assert sum(each["rows"] for each in found["slices"]["region"].values()) == len(table)
