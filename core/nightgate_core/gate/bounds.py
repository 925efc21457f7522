"""The user's own bounds on the mean and range of an output."""

import operator
from collections.abc import Iterator, Mapping

from nightgate_core.statistics.summaries import Summary
from nightgate_core.versions.limits import Bounds
from nightgate_core.versions.verdict import Finding, finding

_RULES = (
    ("min_mean", "mean", operator.ge),
    ("max_mean", "mean", operator.le),
    ("min", "min", operator.ge),
    ("max", "max", operator.le),
)


def judge_bounds(outputs: Mapping[str, Summary], bounds: Mapping[str, Bounds]) -> Iterator[Finding]:
    for name, allowed in bounds.items():
        for key, statistic, holds in _RULES if name in outputs else ():
            limit, value = getattr(allowed, key), getattr(outputs[name], statistic)
            if limit is not None and value is not None:
                yield finding(
                    f"bounds.{name}.{key}",
                    sound=holds(value, limit),
                    value=value,
                    limit=limit,
                    fault=f"The {statistic} of {name!r} is {value:.4g}, and its bounds set "
                    f"{key} = {limit:g}.",
                )


def misspelt_bounds(outputs: list[str], bounds: Mapping[str, Bounds]) -> Iterator[Finding]:
    """A bound that applies to nothing must not look like a bound that holds."""
    for name in bounds.keys() - set(outputs):
        message = f"There are bounds for {name!r}, but the outputs are: {', '.join(outputs)}."
        yield Finding("bounds", "unverified", message)
