"""After the switch: late faults, odd traffic and a year of healthy rows, on a fake clock.

Rows are drawn with replacement from those that no version saw, and each draw counts as distinct.
"""

import itertools

import numpy as np

from benchmarks.drill.networks import fit
from benchmarks.drill.report import Tally, print_table
from benchmarks.drill.tables import night_and_traffic
from nightgate_core.data.rows import take
from nightgate_core.gate.drift import WINDOW_ROWS, DriftWindow
from nightgate_core.gate.pairs import Pairs, ReplayContext
from nightgate_core.gate.rollback import RollbackJudge
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.sketch import series
from nightgate_core.statistics.variation import variation_of
from nightgate_core.versions.limits import Limits

LIFETIMES_IN_DAYS = (1, 1, 1, 1, 3, 1, 1, 1, 1, 3, 30)
MINUTES_A_DAY = 1440
MAX_REPLAYED_ROWS = 10_000  # A server keeps no more between two looks.
FAULTS = {
    "NaN": lambda y: y * np.nan,
    "stuck": lambda y: 0 * y + 3e-5,
    "times 100": lambda y: y * 100,
}


class Versions:
    """A new version and the previous one, and their answers for all of the traffic."""

    def __init__(self, table, seed):
        night, traffic = night_and_traffic(table, seed)
        self.columns, self.random = traffic.columns, np.random.default_rng(seed)
        self.rows, held_out = len(traffic), night.held_out.columns
        self.new, self.old = (
            fit(night.training, seed),
            fit(night.training, seed + 1, linear=seed % 2),
        )
        self.pairs = self.answer(traffic.columns)
        watched = held_out | series({"y": self.new.predict(held_out)})
        self.reference = {name: describe(cells) for name, cells in watched.items()}
        self.variations = {k: variation_of(cells, len(cells)) for k, cells in watched.items()}
        self.watched = traffic.columns | series(self.pairs.candidate)

    def answer(self, columns):
        return Pairs({"y": self.new.predict(columns)}, {"y": self.old.predict(columns)})

    def draw(self, rows):
        return self.random.integers(self.rows, size=rows)

    def judge(self, earlier_rows):
        """With no manifest, so that no labels vouch for the new version."""
        judge = RollbackJudge(ReplayContext("the previous version", Limits()))
        judge.add(self.pairs.only(self.draw(earlier_rows)))
        return judge


def run(tables, seeds):
    faults, odd = Tally("Rolled back by the 1,000th affected row"), Tally("Not rolled back")
    shifts = Tally("A column's shift is reported")
    for table, seed in itertools.product((t for t in tables if len(t) > WINDOW_ROWS), seeds):
        versions, case = Versions(table, seed), f"{table.name}, seed {seed}"
        for kind, share in itertools.product(FAULTS, (1, 0.1, 0.01)):
            is_caught = _is_rolled_back(versions, FAULTS[kind], share)
            faults.add(kind, f"{share:.0%} of rows", is_caught, case)
        for kind, share in itertools.product(
            ("times 100", "moved by 3 deviations"), (1, 0.3, 0.01)
        ):
            reason = _false_rollback(versions, kind, share)
            odd.add(f"numbers {kind}", f"{share:.0%} of rows", not reason, f"{case}: {reason}")
        for name in versions.new.numbers:
            is_reported = _is_reported(versions, name, 0.5)
            shifts.add(table.name, "0.5 deviations", is_reported, f"{case}: {name}")
    for tally in (faults, odd, shifts):
        tally.show()


def _judged(judge, pairs):
    judge.add(pairs)
    return judge.verdict()


def _drift(window, columns):
    window.add(columns, slice(None))
    return window.drift(Limits().max_drift, are_recent_rows_varied=True)


def _is_rolled_back(versions, fault, share):
    judge, rows = versions.judge(2000), round(100 / share)
    for _ in range(10):
        pairs = versions.pairs.only(versions.draw(rows))
        pairs.candidate["y"][:: rows // 100] = fault(pairs.candidate["y"][:: rows // 100])
        if _judged(judge, pairs).refused:
            return True
    return False


def _false_rollback(versions, kind, share):
    judge, network = versions.judge(2000), versions.new
    for _ in range(10):
        columns = take(versions.columns, versions.draw(1000))
        is_odd = versions.random.random(1000) < share
        for name, scale in zip(network.numbers, network.scales, strict=True):
            cells = columns[name]
            cells[is_odd] = (cells * 100 if kind == "times 100" else cells + 3 * scale)[is_odd]
        if (verdict := _judged(judge, versions.answer(columns))).refused:
            return verdict.reason
    return None


def _is_reported(versions, name, deviations):
    cells, window = versions.columns[name], DriftWindow(versions.reference, versions.variations)
    shifted = cells[versions.draw(WINDOW_ROWS)] + deviations * np.nanstd(cells)
    return _drift(window, {name: shifted})[name].drifted


def run_year(tables, seeds, look_minutes):
    rows = []
    for table in tables:
        fleet = [Versions(table, seed) for seed in seeds]
        rows += [[table.name, rate, *_year(fleet, rate, look_minutes)] for rate in (1, 1000)]
    counted = ["Versions", "Looks", "Rows judged", "Rollbacks", "Drift alerts"]
    print_table(["Table", "Rows a minute", *counted, "Largest drift / limit"], rows)


def _year(fleet, rate, look_minutes):
    days_left, totals, nearest = 365, np.zeros(5, int), 0.0
    for versions, days in zip(itertools.cycle(fleet), itertools.cycle(LIFETIMES_IN_DAYS)):
        judge, window = versions.judge(0), DriftWindow(versions.reference, versions.variations)
        looks = list(_looks(min(days, days_left) * MINUTES_A_DAY * rate, look_minutes * rate))
        is_rolled_back = has_alert = False
        for fresh in looks:
            rows = versions.draw(fresh)
            is_rolled_back |= _judged(judge, versions.pairs.only(rows)).refused
            for drift in _drift(window, take(versions.watched, rows[-WINDOW_ROWS:])).values():
                has_alert |= drift.drifted
                nearest = max(nearest, drift.value / drift.limit)
        totals += (1, len(looks), sum(looks), is_rolled_back, has_alert)
        if (days_left := days_left - days) <= 0:
            break
    return *(f"{total:,}" for total in totals), f"{nearest:.2f}"


def _looks(rows, rows_between):
    """The fresh rows at each look. Looks are closer at first, when rows are fewest."""
    seen = 0
    while seen < rows:
        step = min(max(seen // 2, 20), rows_between, rows - seen)
        seen += step
        yield min(step, MAX_REPLAYED_ROWS)
