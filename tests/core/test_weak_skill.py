"""A weak model's lead over a constant may be lost in the noise of a few hundred rows."""

import numpy as np
import pytest

from nightgate_core.data.schema import Column, Schema
from nightgate_core.gate.labelled import Labelled, judge_labelled
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import TableFacts

SCHEMA = Schema((Column("x", "number"),), "regression", ("y",))


@pytest.mark.parametrize(
    ("correlation", "status"),
    [(0, "refused"), (0.1, "refused"), (0.15, "unverified"), (0.3, "passed")],
)
def test_a_likely_lead_is_a_doubt_and_not_a_fault(correlation, status):
    draws = np.random.default_rng(0).normal(size=(500, 2))
    signal, noise = np.linalg.qr(draws - draws.mean(axis=0))[0].T * np.sqrt(500)
    labels = correlation * signal + np.sqrt(1 - correlation**2) * noise
    truth = Labelled.of(
        SCHEMA, TableFacts(5000, (0.0,), (1.0,)), labels[:, None], None, in_time_order=False
    )
    findings = judge_labelled(truth, 0.17 * signal[:, None], Limits())
    assert next(found for found in findings if found.check == "skill").status == status
