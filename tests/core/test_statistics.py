import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nightgate_core.data.rows import distinct_rows
from nightgate_core.statistics.distribution import describe, distance
from nightgate_core.statistics.estimates import auc, logit, standard_error
from nightgate_core.statistics.sketch import QUANTILES, Sketch, series

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
columns = arrays(np.float32, st.integers(1, 60))  # With NaN, infinities and the extremes.
texts = st.lists(st.sampled_from(["", "a", "b", "süd"]), min_size=1, max_size=60)


@seeded
@given(st.lists(columns, min_size=1, max_size=4))
def test_merged_sketches_equal_the_sketch_of_all_values(parts):
    merged = Sketch(parts[0])
    for part in parts[1:]:
        merged.merge(Sketch(part))
    found, values = merged.summary(), np.concatenate(parts)
    finite = values[np.isfinite(values)].astype(np.float64)

    assert (found.count, found.non_finite) == (len(finite), len(values) - len(finite))
    assert found.quantiles == Sketch(values).summary().quantiles
    if len(finite):
        size = np.abs(finite).max()
        assert (found.min, found.max) == (finite.min(), finite.max())
        assert found.mean == pytest.approx(finite.mean(), abs=1e-9 * size)
        assert found.variance == pytest.approx(finite.var(), abs=1e-9 * size**2)
        exact = np.quantile(finite, QUANTILES, method="inverted_cdf")
        assert list(found.quantiles.values()) == pytest.approx(exact, rel=1e-3, abs=1e-37)


@seeded
@given(columns | texts.map(lambda cells: np.array(cells, object)))
def test_a_column_is_at_no_distance_from_its_own_description(values):
    assert distance(describe(values), values)[0] == pytest.approx(0, abs=1e-9)


@seeded
@given(columns, columns)
def test_a_distance_is_a_share(reference, values):
    assert 0 <= distance(describe(reference), values)[0] <= 1


def test_the_distance_of_a_shifted_normal_is_the_known_one():
    random = np.random.default_rng(0)
    found, part, *_ = distance(describe(random.normal(size=10**5)), random.normal(0.5, size=10**5))
    assert (found, part) == (pytest.approx(math.erf(0.25 / math.sqrt(2)), abs=0.01), "shift")


def test_a_rare_category_is_not_stored():
    assert list(describe(np.array(["a"] * 9 + ["Ada"], object)).categories) == ["a"]


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(1, 3)), min_size=1))
def test_auc_is_the_weighted_share_of_pairs_in_order(rows):
    scores, positive, weights = map(np.array, zip(*rows, strict=True))
    pairs = np.outer(weights[positive], weights[~positive])
    wins = (np.sign(np.subtract.outer(scores[positive], scores[~positive])) + 1) / 2
    expected = np.average(wins, weights=pairs) if pairs.size else math.nan
    assert auc(scores, positive, weights) == pytest.approx(expected, nan_ok=True)


def test_logits_of_certainty_are_finite():
    assert logit(np.array([0, 0.5, 1])) == pytest.approx([-16.118, 0, 16.118], abs=1e-3)


def test_rows_that_resemble_their_neighbours_count_for_fewer():
    days = np.random.default_rng(0).normal(size=10)
    assert standard_error(days.repeat(50), in_time_order=True) == pytest.approx(
        standard_error(days)
    )
    assert standard_error(days.repeat(50)) < standard_error(days) / 5
    assert standard_error(days[:1]) == math.inf


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from("ab")), min_size=1))
def test_distinct_rows_are_the_first_of_each(rows):
    table = {
        "x": np.array([row[:2] for row in rows], np.float32),
        "word": np.array([row[2] for row in rows], object),
    }
    assert distinct_rows(table).tolist() == sorted(map(rows.index, set(rows)))


def test_outputs_become_named_columns():
    outputs = {"p": np.ones((3, 2)), "e": np.ones((3, 64)), "class": np.array([b"a"] * 3, object)}
    found = series(outputs, ("no", "yes"))
    assert {name: cells[0] for name, cells in found.items()} == {
        "p[no]": 1,
        "p[yes]": 1,
        "e[norm]": 8,
    }
