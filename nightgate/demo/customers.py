"""A made-up table of customers, some of whom leave."""

import csv
import math
import random
from pathlib import Path

LABEL = "left"
NUMBERS = ("months", "monthly_fee", "support_calls")
CATEGORIES = ("plan", "region")

Row = dict[str, float | str | None]

_PLAN_RISKS = {"monthly": 1.2, "yearly": -0.6, "family": -0.2, "student": 0.4}
_REGIONS = ("north", "south", "east", "west")


def draw_customer(dice: random.Random) -> tuple[Row, bool]:
    months, fee, calls = (
        dice.randint(1, 72),
        round(dice.gauss(60, 18), 2),
        int(dice.expovariate(0.6)),
    )
    plan = dice.choice(list(_PLAN_RISKS))
    risk = _PLAN_RISKS[plan] - months / 20 + (fee - 60) / 25 + 0.6 * calls
    cells = (months, fee if dice.random() > 0.03 else None, calls, plan, dice.choice(_REGIONS))
    return dict(zip(NUMBERS + CATEGORIES, cells, strict=True)), dice.random() < 1 / (
        1 + math.exp(-risk)
    )


def write_table(path: Path, rows: int) -> None:
    """A longer table starts with the rows of a shorter one, as tomorrow's would."""
    dice = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*NUMBERS, *CATEGORIES, LABEL])
        for row, has_left in (draw_customer(dice) for _ in range(rows)):
            writer.writerow([*row.values(), "yes" if has_left else "no"])
