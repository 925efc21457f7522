"""Scores `nightgate train` with no settings beside boosted trees and a linear model.

    python -m benchmarks.quality FOLDER [--tables adult,bike] [--seeds N] [--clusters]

FOLDER has a directory for each table, holding `*train.csv` and `*test.csv`, gzipped or not.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import ensemble, linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from benchmarks.timing import NIGHTGATE, measure

TABLES = {
    "boston": ("MEDV", "RMSE"),
    "adult": ("income", "AUC"),
    "california": ("median_house_value", "RMSE"),
    "letter": ("letter", "accuracy"),
    "penguins": ("species", "accuracy"),
    "electricity": ("class", "AUC"),
    "bike": ("cnt", "RMSE"),
}
METRICS: dict[str, Callable] = {
    "RMSE": metrics.root_mean_squared_error,
    "AUC": metrics.roc_auc_score,
    "accuracy": metrics.accuracy_score,
}
CLUSTERS = {
    "1 worker": (),
    "3 by all-reduce": ("--workers=3",),
    "2 and a parameter server": ("--workers=2", "--strategy=ps"),
}
TREE_SEEDS, RESAMPLES = 3, 200


class Table:
    def __init__(self, folder, name):
        self.label, self.metric = TABLES[name]
        self.files = [next((folder / name).glob(f"*{part}.csv*")) for part in ("train", "test")]
        options = {"null_values": ["NA", "?"], "infer_schema_length": None}
        self.train, self.test = (pl.read_csv(file, **options) for file in self.files)
        self.truth = self.test[self.label].to_numpy()
        inputs = self.train.drop(self.label).schema
        self.texts = [name for name, kind in inputs.items() if kind == pl.String]
        self.numbers = [name for name in inputs if name not in self.texts]

    def score(self, predictions, rows=slice(None)):
        return METRICS[self.metric](self.truth[rows], predictions[rows])

    def noise(self, predictions):
        """The bootstrap standard error of a score over the test rows."""
        draws = np.random.default_rng(0).integers(
            len(self.truth), size=(RESAMPLES, len(self.truth))
        )
        return np.std([self.score(predictions, rows) for rows in draws])

    def fitted_predictions(self, text_steps, number_steps, model):
        columns = make_column_transformer((text_steps, self.texts), (number_steps, self.numbers))
        train, test = (
            frame.drop(self.label).with_columns(pl.col(pl.String).fill_null("?"))
            for frame in (self.train, self.test)
        )
        pipeline = make_pipeline(columns, model).fit(train, self.train[self.label].to_numpy())
        if self.metric == "AUC":
            return pipeline.predict_proba(test)[:, 1]
        return pipeline.predict(test)


def trees(table, seed):
    kind = ensemble.HistGradientBoostingClassifier
    if table.metric == "RMSE":
        kind = ensemble.HistGradientBoostingRegressor
    model = kind(categorical_features=list(range(len(table.texts))) or None, random_state=seed)
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    return table.fitted_predictions(codes, "passthrough", model)


def linear(table):
    is_regression = table.metric == "RMSE"
    return table.fitted_predictions(
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
        linear_model.Ridge() if is_regression else linear_model.LogisticRegression(max_iter=1000),
    )


def auto(table, data, *flags):
    """The predictions, and what training cost."""
    with tempfile.TemporaryDirectory() as scratch:
        base, output = Path(scratch, "model"), Path(scratch, "scores.csv")
        cost = measure(NIGHTGATE, "train", data, "--label", table.label, "--export", base, *flags)
        measure(NIGHTGATE, "predict", base, table.files[1], "--output", output)
        scores = pl.read_csv(output)
    return scores.to_series(-1 if table.metric == "AUC" else 0).to_numpy(), cost


def standing(table, ours, theirs, noise):
    lead = (theirs - ours if table.metric == "RMSE" else ours - theirs) / noise
    return "better" if lead > 1 else "behind" if lead < -1 else "level"


def compare_with_peers(name, table, seeds):
    by_trees = [trees(table, seed) for seed in range(TREE_SEEDS)]
    peers = np.mean(list(map(table.score, by_trees))), table.score(linear(table))
    runs = [auto(table, table.files[0], f"--seed={seed}") for seed in range(seeds)]
    scores, noise = [table.score(run[0]) for run in runs], table.noise(by_trees[0])
    ours, slowest = np.mean(scores), max(run[1] for run in runs)
    spread = f" ({min(scores):.5g} to {max(scores):.5g})" if len(scores) > 1 else ""
    cells = [name, table.metric, f"{ours:.5g}{spread}", *(f"{peer:.5g}" for peer in peers)]
    cells += [f"{noise:.3g}", *(standing(table, ours, peer, noise) for peer in peers)]
    cells.append(f"{slowest.seconds:.0f} ({slowest.cpu_seconds:.0f} CPU)")
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_clusters(name, table):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.train.sort(table.label, maintain_order=True).write_csv(file.name)
        for title, flags in CLUSTERS.items():
            predictions, _ = auto(table, file.name, *flags)
            mean = "" if table.metric == "accuracy" else f"{predictions.mean():.4g}"
            score = f"{table.metric} {table.score(predictions):.5g}"
            print(f"| {name} | {title} | {score} | {mean} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", default=",".join(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--clusters", action="store_true", help="compare these, on sorted rows")
    arguments = parser.parse_args()
    heads = "| Table | Metric | `auto` | Trees | Linear | Noise | To trees | To linear | Seconds |"
    if arguments.clusters:
        heads = "| Table | Cluster | Score | Mean prediction |"
    print(f"{heads}\n{'|---' * (heads.count('|') - 1)}|")
    for name in arguments.tables.split(","):
        table = Table(arguments.folder, name)
        if arguments.clusters:
            compare_clusters(name, table)
        else:
            compare_with_peers(name, table, arguments.seeds)


if __name__ == "__main__":
    main()
