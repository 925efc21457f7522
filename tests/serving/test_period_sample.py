"""The manager's sample of live rows: what it keeps through bursts and probes, and its bounds."""

import numpy as np

from nightgate_serving.ipc.messages import SampledRows
from nightgate_serving.monitoring.sample import MAX_BYTES, PeriodSample

RANDOM = np.random.default_rng(0)


def add(sample, rows, now):
    sample.add([SampledRows("serving_default", {"x": rows})], now, 20)


def kept(sample):
    return [np.concatenate([each.inputs["x"] for each in period]) for period in sample.periods]


def test_a_burst_takes_the_place_of_few_of_the_rows_before_it():
    sample = PeriodSample()
    for minute in range(600):
        add(sample, RANDOM.normal(size=(100, 3)), 60 * minute)
    for second in range(600):
        add(sample, RANDOM.normal(100, size=(2000, 3)), 36_000 + second)
    assert 1 <= sum(period.mean() > 50 for period in kept(sample)) <= 3 < len(kept(sample)) / 2
    assert sum(map(len, kept(sample))) <= 6000


def test_the_one_varied_batch_outlasts_a_day_of_probes_and_is_replayed_first():
    sample = PeriodSample()
    for minute in range(1440):
        probe = np.column_stack([np.ones((50, 2)), RANDOM.random(50) / 100])
        add(sample, RANDOM.normal(size=(300, 3)) if minute == 77 else probe, 60 * minute)
    assert kept(sample)[0][:, 0].std() > 0.5


def test_large_images_still_give_enough_rows_to_judge():
    sample = PeriodSample()
    for second in range(70):
        add(sample, np.full((1, 1024, 1024, 3), second, np.uint8), second)
    assert len(kept(sample)[0]) >= 20 and sum(map(len, kept(sample))) <= 64


def test_long_text_is_bounded_in_bytes():
    sample = PeriodSample()
    for second in range(100):
        add(sample, np.array([f"{second}-{row}" * 10_000 for row in range(20)], object), second)
    assert sum(each.bytes for period in sample.periods for each in period) < 1.2 * MAX_BYTES
