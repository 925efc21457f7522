"""Scores `nightgate train` with no settings beside CatBoost with none, on public tables.

    python -m benchmarks.quality FOLDER [--tables spam,bike] [--seeds N] [--clusters | --intervals]

FOLDER keeps the tables' files. The error is the log loss or the RMSE on the test file.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.public_tables import TABLES
from benchmarks.timing import NIGHTGATE, measure

CLUSTERS = {
    "1 worker": (),
    "3 by all-reduce": ("--workers=3",),
    "2 and a parameter server": ("--workers=2", "--strategy=ps"),
}


class Trial:
    """One table's files, and the error of predictions for its test rows."""

    def __init__(self, table, files):
        self.table, self.files = table, files
        kinds = {table.label: str if table.has_classes else float}
        self.train, self.test = (pd.read_csv(file, dtype=kinds) for file in files)
        self.truth = self.test[table.label]

    def error(self, scores):
        """`scores` has the columns that `nightgate predict` writes."""
        if not self.table.has_classes:
            return float(np.sqrt(np.square(scores["prediction"] - self.truth).mean()))
        chances = sum(
            scores.get(f"probability_{name}", 0) * (self.truth == name) for name in set(self.truth)
        )
        return float(-np.log(chances.clip(1e-7)).mean())

    def nightgate(self, *flags, data=None):
        """The scores, and the seconds that training took."""
        table = self.table
        flags += ("--task", "classification" if table.has_classes else "regression")
        flags += ("--time-column", table.time) if table.time else ()
        with tempfile.TemporaryDirectory() as scratch:
            base, output = Path(scratch, "model"), Path(scratch, "scores.csv")
            words = (data or self.files[0], "--label", table.label, "--export", base, *flags)
            seconds = measure(NIGHTGATE, "train", *words).seconds
            measure(NIGHTGATE, "predict", base, self.files[1], "--output", output)
            return pd.read_csv(output), seconds

    def catboost(self):
        import catboost

        table, rows = self.table, len(self.train)
        inputs = pd.concat([self.train, self.test], ignore_index=True).drop(columns=table.label)
        for name in table.dates:
            dates = pd.to_datetime(inputs.pop(name), utc=True).dt
            parts = ("year", "day_of_year", "day_of_week", "hour")
            inputs = inputs.assign(**{f"{name}_{part}": getattr(dates, part) for part in parts})
        strings = inputs.select_dtypes(exclude=["number", "bool"]).columns
        inputs[strings] = inputs[strings].fillna("").astype(str)
        kind = catboost.CatBoostClassifier if table.has_classes else catboost.CatBoostRegressor
        model, started = kind(verbose=False, allow_writing_files=False), time.monotonic()
        model.fit(
            inputs[:rows],
            self.train[table.label],
            cat_features=[name for name in strings if name not in table.texts],
            text_features=list(table.texts) or None,
        )
        seconds = time.monotonic() - started
        if not table.has_classes:
            return pd.DataFrame({"prediction": model.predict(inputs[rows:])}), seconds
        names = [f"probability_{name}" for name in model.classes_]
        return pd.DataFrame(model.predict_proba(inputs[rows:]), columns=names), seconds


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heads(*heads):
    print_row("Table", *heads)
    print("|---" * (len(heads) + 1) + "|")


def beside_catboost(trials, seeds):
    print_heads("Rows", "`auto`", "CatBoost", "Ratio, and its range", "Seconds", "CatBoost's")
    every = []
    for name, trial in trials.items():
        runs = [trial.nightgate(f"--seed={seed}") for seed in range(seeds)]
        errors, (scores, seconds) = [trial.error(run[0]) for run in runs], trial.catboost()
        ours, theirs = statistics.mean(errors), trial.error(scores)
        every.append(ours / theirs)
        ratio = f"{every[-1]:.3f} ({min(errors) / theirs:.3f} to {max(errors) / theirs:.3f})"
        times = f"{max(run[1] for run in runs):.0f}", f"{seconds:.0f}"
        print_row(name, f"{len(trial.train):,}", f"{ours:.5g}", f"{theirs:.5g}", ratio, *times)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(every):.3f}.")


def on_clusters(trials, _):
    """The training file is first sorted by its label."""
    print_heads(*CLUSTERS)
    for name, trial in trials.items():
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            trial.train.sort_values(trial.table.label, kind="stable").to_csv(file.name, index=False)
            runs = [trial.nightgate(*flags, data=file.name) for flags in CLUSTERS.values()]
        print_row(name, *(f"{trial.error(s):.5g}, in {seconds:.0f} s" for s, seconds in runs))


def intervals(trials, _):
    print_heads("Test rows", "Within the 80% interval", "Error of the mean")
    for name, trial in trials.items():
        if not trial.table.has_classes:
            scores = trial.nightgate("--quantiles=0.1,0.9")[0]
            share = trial.truth.between(scores["quantile_0.1"], scores["quantile_0.9"]).mean()
            print_row(name, f"{len(scores):,}", f"{share:.1%}", f"{trial.error(scores):.5g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", default=",".join(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.set_defaults(part=beside_catboost)
    parser.add_argument("--clusters", dest="part", action="store_const", const=on_clusters)
    parser.add_argument("--intervals", dest="part", action="store_const", const=intervals)
    arguments = parser.parse_args()
    trials = {
        name: Trial(TABLES[name], files)
        for name in arguments.tables.split(",")
        if (files := TABLES[name].files(arguments.folder / name))
    }
    arguments.part(trials, arguments.seeds)


if __name__ == "__main__":
    main()
