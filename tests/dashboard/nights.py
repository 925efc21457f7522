"""Writes a track record and outcomes with the trainer's statistics, without training."""

import time

import numpy as np
from msgspec.structs import asdict

from nightgate_core.data.schema import Schema
from nightgate_core.gate import scores
from nightgate_core.gate.labelled import Labelled
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import TableFacts
from nightgate_core.versions.quality import LaterScore, LiveDay, LiveVersion, Night, Outcomes

ROWS = 300
SCHEMA = Schema((), "classification", ("y",), ("no", "yes"))
SEGMENTS = {"north": np.arange(100), "south": np.arange(100, ROWS)}


def record_nights(base, skills):
    """Each night has new rows from one distribution, and a model with a little noise of its own."""
    random, store, expected = np.random.default_rng(0), open_store(base), None

    def predict(logits):
        chance = 1 / (1 + np.exp(-logits - random.normal(0, 0.03, ROWS)))
        return np.column_stack([1 - chance, chance])

    for version, skill in enumerate(skills, 1):
        logits = random.normal(0, 3, ROWS)
        labels = (random.logistic(logits) > 0).astype(int)
        truth = Labelled.of(SCHEMA, TableFacts(ROWS, (0.5, 0.5)), labels, None)
        new, old = predict(skill * logits), predict(logits)
        segments = {name: scores.score(truth.only(at), new[at]) for name, at in SEGMENTS.items()}
        later = LaterScore(version=version - 1, score=scores.score(truth, old), expected=expected)
        night = Night(
            time=time.time(),
            version=version,
            published=True,
            held_out=scores.score(truth, new),
            slices={"region": segments},
            difference=scores.difference(truth, new, old) if version > 1 else None,
            later=(later,) if version > 1 else (),
        )
        store.record_night(night)
        expected = night.held_out.metrics["log_loss"]

    # The last night's labels are flipped. Its model fits them, and the gate refuses it.
    flipped = Labelled.of(SCHEMA, truth.table, 1 - labels, None)
    refused = Night(
        time=time.time(),
        version=version + 1,
        published=False,
        difference=scores.difference(flipped, predict(-logits), new),
        later=(LaterScore(version=version, score=scores.score(flipped, new), expected=expected),),
    )
    store.record_night(refused)


def record_outcomes(base):
    """Version 6 served for three days, and few of the last day's labels have come."""
    score = open_store(base).nights(2)[0].held_out
    skew = {"checked_rows": ROWS, "skewed_rows": 30}
    days = [
        LiveDay(day=f"2026-03-0{n}", version=6, answers=ROWS, coverage=share, score=score, **skew)
        for n, share in enumerate((1.0, 0.9, 0.1), 1)
    ]
    outcomes = Outcomes(
        time=time.time(),
        labelled_rows=1000,
        ambiguous_ids=0,
        matched_rows=600,
        answers=900,
        coverage=600 / 900,
        versions=(LiveVersion(**asdict(score), version=6, expected=0.3, **skew),),
        days=tuple(days),
        slices={"region": {"north": score}},
        alerts={"skew": "A tenth of the rows are skewed."},
        **skew,
    )
    open_store(base).record_outcomes(outcomes)
