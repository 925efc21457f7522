"""The small table behind the examples in the clients' and containers' documentation."""

import numpy as np
import polars as pl


def churn_table(rows=3000):
    random = np.random.default_rng(0)
    plan, months = random.choice(["basic", "pro", "süd"], rows), random.integers(1, 40, rows)
    logits = 1.5 - months / 10 + (plan == "basic")
    churned = np.where(random.logistic(logits) > 0, "yes", "no")
    return pl.DataFrame({"plan": plan, "months": months, "churned": churned})
