"""What a worker passes on about its traffic, under a clock that the test moves."""

import pickle

import numpy as np
import pytest

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import MAX_RANK
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.packing import Packing
from nightgate_serving.monitoring import sampler
from nightgate_serving.monitoring.observer import Observer


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(sampler, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def observer():
    return Observer("m", 1, "serving_default", (), has_independent_rows=False)


def answer(observer, x, y=None):
    x = np.asarray(x, np.float32)
    observer.answered(Feed({"x": x}), {"y": -x if y is None else y}, x.nbytes)


def sampled(seen):
    return np.concatenate([piece.inputs["x"] for piece, _ in seen.samples])


@pytest.mark.parametrize("rows", [1, 40, 2500])
def test_a_burst_is_kept_whole_and_then_rows_are_taken_evenly(observer, clock, rows):
    for start in range(0, 10_000, rows):
        answer(observer, range(start, start + rows))
    burst = observer.collect()
    assert sampled(burst).tolist() == list(range(10_000))
    assert all((columns["y"] == -piece.inputs["x"]).all() for piece, columns in burst.samples)

    for second in np.arange(0, 4, 0.0005):
        clock[0] += 0.0005
        answer(observer, [second] * rows)
    flood = observer.collect()
    assert flood.sketches["y"].count == 8000 * rows
    np.testing.assert_allclose(np.bincount(sampled(flood).astype(int)), 1000, rtol=0.11)


def test_rare_non_finite_rows_are_kept_even_in_a_flood(observer, clock):
    x = np.arange(50_000, dtype=np.float32)
    for part in np.split(x, 100):
        answer(observer, part, np.where(part % 10_000 == 9999, np.nan, part))
    seen = observer.collect()
    assert {19_999, 29_999, 39_999, 49_999} <= set(sampled(seen).tolist())
    assert len(sampled(seen)) < 10_200 and seen.sketches["y"].non_finite == 5


def test_wide_rows_are_held_within_a_bound(observer, clock):
    for _ in range(40):
        answer(observer, np.ones((4, 100_000)), np.ones(4))
    assert 15 << 20 < sum(map(len, observer.collect().pickled_samples)) < 17 << 20


def test_text_reaches_the_manager_as_it_was_sent(clock):
    packing = Packing(Schema((Column("x", "category"),), "regression", ("y",)))
    observer = Observer("m", 1, "serving_default", (), has_independent_rows=True)
    requests = [["a", "é"], ["b" * 60], ["c" * 600, "d"], [f"e{n}" for n in range(700)]]
    for texts in requests:
        feed = packing.pack_flat(len(texts), np.zeros(0), texts)
        observer.answered(feed, {"y": np.ones(len(texts))}, 100)
    found = [v.decode() if isinstance(v, bytes) else v for v in sampled(observer.collect())]
    assert sorted(found) == sorted(text for texts in requests for text in texts)


def test_strings_with_the_most_dimensions_reach_the_manager(observer):
    deep = np.full((1,) * MAX_RANK, b"a", object)
    observer.answered(Feed({"x": deep}), {"y": np.zeros(())}, 100)
    observer.failed(Feed({"x": deep, "other": np.zeros(())}))
    seen = pickle.loads(pickle.dumps(observer.collect()))
    for sampled in (seen.intact, seen.samples[0][0], *seen.failed_requests):
        assert sampled.inputs["x"].shape == (1, *deep.shape)
        assert (len(sampled.keys), sampled.inputs["x"].item()) == (1, b"a")
