"""Drift alerts: each fires on a real change, and stays quiet on an ordinary day."""

import numpy as np
import pytest

from nightgate_core.gate.drift import DriftWindow
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.variation import variation_of

DAY_ROWS = 96


@pytest.fixture
def random():
    return np.random.default_rng(0)


def drift(table, live, *, knows_variation=True):
    usual = {"x": variation_of(table, len(table))} if knows_variation else {}
    window = DriftWindow({"x": describe(table[-1000:])}, usual)
    window.add({"x": live}, np.arange(len(live)))
    return window.drift(0.12, are_recent_rows_varied=True).get("x")


def drifted(table, live, **options):
    found = drift(table, live, **options)
    return found.part if found and found.drifted else None


def weather(random, days, rows=DAY_ROWS):
    return np.repeat(random.normal(15, 5, days), rows) + random.normal(0, 1, days * rows)


def test_a_million_rows_make_no_alarm_of_a_tiny_shift(random):
    live = random.normal(0.01, size=10**6)
    assert not drifted(random.normal(size=10**6), live, knows_variation=False)


@pytest.mark.parametrize("knows_variation", [False, True])
def test_half_a_deviation_is_reported_where_days_do_not_differ(random, knows_variation):
    table, live = random.normal(size=5000), random.normal(0.5, size=2000)
    assert drifted(table, live, knows_variation=knows_variation) == "shift"


def test_one_days_weather_and_weekday_are_no_drift(random):
    table, weekdays = weather(random, 60), np.repeat(np.arange(60.0) % 7, DAY_ROWS)
    assert not any(drifted(table, weather(random, 1, 600)) for _ in range(30))
    assert not any(drifted(weekdays, np.full(600, float(day))) for day in range(7))


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (lambda x: x * 100, "scale"),
        (lambda x: x / 100, "scale"),
        (lambda x: x * 1.8 + 32, "scale"),
        (lambda x: x * np.nan, "missing values"),
    ],
)
def test_a_new_unit_or_an_empty_column_is_named_however_much_days_differ(random, change, part):
    table = weather(random, 60)
    assert {drifted(table, change(weather(random, 1, 600))) for _ in range(10)} == {part}


def test_drift_names_what_moved_with_the_usual_and_present_figures(random):
    words = random.choice(np.array(["ann@example.com", "b"], object), 1000)
    numbers, is_odd = random.random(1000), random.random(1000) < 0.3
    assert drifted(words, np.where(is_odd, "new", words)) == "unseen or rare categories"
    assert drifted(words, np.where(is_odd, "", words)) == "missing values"
    assert drifted(numbers, np.where(is_odd, np.nan, numbers)) == "missing values"
    assert drifted(numbers, np.where(is_odd, 1.2, numbers)) == "values out of range"

    found = drift(words, np.full(1000, "ann@example.com", object))
    assert (found.part, found.present) == ("one category", "100% of rows")
    assert found.usual == f"{(words != 'b').mean():.0%} of rows" and "@" not in repr(found)


def test_eight_rows_give_no_verdict(random):
    assert drift(random.normal(size=1000), np.array([50.0, 60.0] * 4)) is None


@pytest.mark.parametrize("cells", [[np.nan] * 2, [3.0] * 2, [np.nan, 3.0]])
def test_an_empty_or_constant_reference_keeps_a_working_limit(cells):
    reference = np.array(cells * 500)
    assert not drifted(reference, reference)
    assert drifted(reference, np.full(1000, 4.0))


def test_long_text_takes_no_room_in_the_window():
    window = DriftWindow({"x": describe(np.array(["a"] * 10, object))}, {})
    window.add({"x": np.array(["a", "b" * 10**6], object)}, np.arange(2))
    assert max(map(len, window.distinct.latest()["x"])) == 1


def test_another_spelling_that_the_model_reads_alike_is_no_drift(random):
    table = random.choice(np.array(["true", "false"], object), 5000)
    respelled = random.choice(np.array(["TRUE", "0"], object), 1000)
    assert not drifted(table, respelled)
    assert drifted(table, respelled, knows_variation=False)
    assert drifted(table, random.choice(np.array(["true", "maybe"], object), 1000))


def test_another_unit_is_named_in_a_column_whose_rare_spikes_cover_it(random):
    prices = np.abs(weather(random, 60))
    prices[::1000] *= 500
    assert drifted(prices, 100 * np.abs(weather(random, 1, 600))) == "scale"


def test_a_column_that_jumps_at_its_ninetieth_percentile_is_in_no_other_unit(random):
    def chances(rows):
        return np.where(random.random(rows) < 0.1, 1.0, 1e-4) * random.uniform(0.9, 1, rows)

    for _ in range(20):
        assert not drifted(chances(1000), chances(500), knows_variation=False)
