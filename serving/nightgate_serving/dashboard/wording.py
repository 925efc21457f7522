"""How the templates write times, numbers and the report's terms."""

import time
from collections.abc import Callable

from nightgate_core.versions.limits import Role
from nightgate_core.versions.quality import Difference
from nightgate_serving.ipc.report import DecisionReport

_ROLES: dict[Role, str] = {
    "probabilities": "the chance of each class",
    "logits": "class scores before they become probabilities",
    "quantity": "an amount, such as a price",
    "classes": "a predicted label",
    "ids": "items, which a retrain may change freely",
    "scores": "ranked scores, which a retrain may change freely",
    "embedding": "a vector, which a retrain may change freely",
    "random": "a sample, which differs from run to run",
    "ignore": "not checked",
}
_DRIFTS = {
    "shift": "Its values have moved",
    "scale": "Its values may be in another unit",
    "values out of range": "It has values outside its usual range",
    "missing values": "Its share of missing values has changed",
    "unseen or rare categories": "Its share of unseen or rare categories has changed",
    "one category": "The share of one of its categories has changed",
}


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"


def signed_percent(share: float) -> str:
    return f"{share:+.1%}"


def metric(name: str) -> str:
    return {"log_loss": "log loss", "rmse": "RMSE"}.get(name, name)


def comparison(found: Difference) -> str:
    if found.change == "no_change":
        return "No change"
    figures = f"{number(found.incumbent)} to {number(found.candidate)}"
    return f"{found.change.capitalize()}: {metric(found.metric)} {figures}"


def why(decision: DecisionReport) -> str:
    """A person's stored reason begins with what they did and who they are, as the row does."""
    opening = f"{decision.action.replace('_', ' ').capitalize()} by {decision.person}."
    return decision.reason.removeprefix(opening).strip() or "No reason was given."


FILTERS: dict[str, Callable[..., str]] = {
    "moment": moment,
    "span": span,
    "number": number,
    "percent": percent,
    "rough": lambda margin: number(float(f"{margin:.2g}")),
    "metric": metric,
    "comparison": comparison,
    "why": why,
    "thousands": "{:,}".format,
    "words": lambda term: term.replace("_", " "),
    "role_meaning": lambda role: _ROLES.get(role, ""),
    "drift_meaning": lambda part: _DRIFTS.get(part, part.capitalize()),
}
