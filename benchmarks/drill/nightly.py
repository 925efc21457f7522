"""Replays the tables that are in time order, retraining every night on all rows so far."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.drill.networks import fit
from benchmarks.drill.report import print_table
from benchmarks.drill.stages import REPLAYED_ROWS, Stages
from benchmarks.drill.tables import Night

ROWS_A_DAY = {"electricity": 48, "bike": 24}
FIRST_NIGHT = 60
LATEST_ROWS = 200  # What the trainer holds out of such a table when it has a time column.
WAYS = {
    "manifest, latest rows held out": (True, LATEST_ROWS),
    "manifest, a tenth held out": (True, 0),
    "no manifest": (False, 0),
}


def run(tables, days_apart):
    rows = [
        [table.name, way, *_replay(table, days_apart, *WAYS[way])]
        for table in tables
        if table.name in ROWS_A_DAY
        for way in WAYS
    ]
    print_table(["Table", "Gated with", "Went live", "Most refused in a row", "Refusals"], rows)


def _replay(table, days_apart, manifests, latest_rows):
    day = ROWS_A_DAY[table.name]
    ends = range(FIRST_NIGHT * day, len(table) - day, days_apart * day)
    objections, streak, longest = Counter(), 0, 0
    with tempfile.TemporaryDirectory() as base:
        stages = Stages(Path(base), manifests=manifests)
        for end in ends:
            night = Night(table[:end], latest_rows)
            before = table[max(end - REPLAYED_ROWS, 0) : end]
            after = table[end : end + days_apart * day]
            network = fit(night.training, linear=True)
            objection = stages.offer(network, night, before, after, keep=True)
            if objection:
                print(f"{table.name}, day {end // day}: {objection}", file=sys.stderr)
                objections[objection[0]] += 1
            streak = streak + 1 if objection else 0
            longest = max(longest, streak)
    refusals = ", ".join(f"{count} {stage}" for stage, count in objections.items())
    return f"{len(ends) - objections.total()} of {len(ends)}", longest, refusals
