"""Works out what each output of a model is, which decides how two versions may be compared."""

import re

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, is_float
from nightgate_core.gate.pairs import Pairs, ReplayContext, as_cube, finite_in_both, finite_rows
from nightgate_core.statistics.estimates import standardised
from nightgate_core.versions.limits import Role

MAX_CLASSES = 50  # Without a telling name, an output with more distinct values holds ids.

_CLASSES = re.compile(r"class|label|\btags?\b|categor")
_IDS = re.compile(r"\bids?\b|ind(ex|ices)|item|token|cluster|candidate|neighbo|\btop")
_EMBEDDING = re.compile(r"\bemb|vector|feature|hidden|encod|pool|represent|latent")
_PROBABILITIES = re.compile(r"\bprob|sigmoid|softmax|confidence")
_QUANTITY = re.compile(r"forecast|price|amount|\bcounts?\b|quantile|revenue|demand")
# These name a quantity only if there is one a row. A latent mean or the values of a top k are not.
_LONE_QUANTITY = re.compile(r"value|\bmean\b")
_SCORE = re.compile(r"score|similarit|relevance|affinit")
_MAX_USUAL_LOGIT = 12
_MIN_MATCHED_ROWS, _MAX_MATCHED_COLUMNS = 50, 64


def roles_of(pairs: Pairs, context: ReplayContext) -> dict[str, Role]:
    """The role in `gate.toml`, or else the one that the incumbent's outputs show."""
    roles: dict[str, Role] = {}
    for name, (ours, theirs) in pairs.shared_outputs().items():
        if setting := context.limits.outputs.get(name):
            roles[name] = setting.role
        elif name in pairs.random:
            roles[name] = "random"
        else:
            roles[name] = infer_role(name, theirs, context.schema, ours)
    return roles


def infer_role(
    name: str, output: Array, schema: Schema | None = None, retrained: Array | None = None
) -> Role:
    """From the type first, then the name and the values.

    `retrained` is another version's output for the same rows. If in doubt, it picks a role that is
    never compared by value, so that a wrong guess cannot refuse a sound version.
    """
    words, cube = _words(name), as_cube(output)
    if not is_float(cube.dtype):
        return _discrete_role(words, cube)
    if "logit" in words:
        return "logits"
    if _EMBEDDING.search(words) or not cube.size:
        return "embedding"
    table = cube[finite_rows(cube)].reshape(-1, width := cube.shape[2]).astype(np.float64)
    if schema and width in (len(schema.output_columns), len(schema.classes) == 2):
        if not schema.classes:
            return "quantity"
        return "logits" if are_logits(name, table.min(initial=0)) else "probabilities"
    if _is_named_quantity(words, width):
        return "quantity"
    if are_probabilities(table):
        return "probabilities"
    if width == 1:
        return "scores" if _SCORE.search(words) and _may_be_logits(table) else "quantity"
    if len(table) >= 10 and (np.diff(table) <= 0).all() and not schema:
        return "scores" if width > 2 or _SCORE.search(words) else "quantity"
    if _PROBABILITIES.search(words):
        return "probabilities" if is_within_unit(table) else "logits"
    if retrained is not None and _do_columns_match(cube, as_cube(retrained)):
        return "logits" if _may_be_logits(table) else "quantity"
    return "embedding"


def are_logits(name: str, lowest: float) -> bool:
    """For the output of a known classifier. One whose name promises probabilities is held to it.

    Large values with no negative ones are more likely to be percentages.
    """
    words = _words(name)
    return "logit" in words or (not _PROBABILITIES.search(words) and lowest < -1e-4)


def is_within_unit(table: Array) -> bool:
    return bool(table.min(initial=0) >= -1e-6 and table.max(initial=0) <= 1 + 1e-6)


def are_probabilities(table: Array) -> bool:
    """One probability a row, or one for each class."""
    is_whole = table.shape[1] == 1 or bool(np.allclose(table.sum(axis=1), 1, atol=0.01))
    return bool(table.size) and is_within_unit(table) and is_whole


def impossible_probabilities(ours: Array, theirs: Array) -> Array:
    """Rows that are far outside 0 to 1, or far from adding up as the previous version's do."""
    totals, their_totals = ours.sum(axis=2), theirs.sum(axis=2)
    is_whole = (np.abs(their_totals - 1) < 0.01) & (ours.shape[2] > 1)
    is_off = (np.abs(ours - 0.5) > 1.5).any(axis=2) | (is_whole & (np.abs(totals - 1) > 0.5))
    return np.asarray(is_off.any(axis=1) & (np.abs(theirs - 0.5) <= 0.51).all(axis=(1, 2)))


def _is_named_quantity(words: str, width: int) -> bool:
    return bool(_QUANTITY.search(words) or (width == 1 and _LONE_QUANTITY.search(words)))


def _may_be_logits(table: Array) -> bool:
    """Logits and similarities lie on both sides of zero. A credit score has a unit."""
    return bool(table.min(initial=0) < 0 and np.abs(np.median(table)) < _MAX_USUAL_LOGIT)


def _words(name: str) -> str:
    return re.sub(r"[^a-z]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _discrete_role(words: str, cube: Array) -> Role:
    if _CLASSES.search(words):
        return "classes"
    if _IDS.search(words):
        return "ids"
    if _is_named_quantity(words, cube.shape[2]) and not cube.dtype.hasobject:
        return "quantity"
    rows = cube.reshape(len(cube), -1).tolist() if cube.size else []
    is_ranking = all(len(set(row)) == len(row) > 2 for row in rows)
    distinct = len({value for row in rows for value in row})
    return "classes" if distinct <= min(MAX_CLASSES, cube.size / 5) and not is_ranking else "ids"


def _do_columns_match(first: Array, second: Array) -> bool:
    """Whether each column has one twin, in any order. A retrained embedding's have none."""
    if first.shape != second.shape or len(first) < _MIN_MATCHED_ROWS:
        return False
    ours, theirs = (
        standardised(cube.reshape(-1, cube.shape[2]).astype(np.float64))
        for cube in finite_in_both(first, second)
    )
    correlations = np.abs(ours[:, :_MAX_MATCHED_COLUMNS].T @ theirs) / max(len(ours), 1)
    second_best, best = np.sort(correlations, axis=1)[:, -2:].T
    # Two logits, or the days of a forecast, are all alike, so there no twin stands out.
    is_clear = (best - second_best > 0.05) | (correlations.diagonal() > 0.9) | (first.shape[2] == 2)
    return bool(((best > 0.9) & is_clear).mean() >= 0.8)
