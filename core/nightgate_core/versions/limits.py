"""`BASE/gate.toml`: one model's limits, which the trainer and every server follow."""

import math
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from nightgate_core.buckets.paths import Location
from nightgate_core.errors import InputError

LIMITS_FILE = "gate.toml"

Mode = Literal["enforce", "follow", "warn", "off"]
Role = Literal[
    "probabilities",
    "logits",
    "quantity",
    "classes",
    "ids",
    "scores",
    "embedding",
    "random",
    "ignore",
]
Share = Annotated[float, Meta(ge=0, le=1)]
Ratio = Annotated[float, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Rows = Annotated[int, Meta(ge=2, le=2000)]


class Bounds(Struct, frozen=True, forbid_unknown_fields=True):
    """The user's own limits on the mean and the range of one output."""

    min_mean: float | None = None
    max_mean: float | None = None
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        for low, high in ((self.min_mean, self.max_mean), (self.min, self.max)):
            if not (-math.inf if low is None else low) <= (math.inf if high is None else high):
                raise ValueError(f"No value lies between the bounds {low} and {high}")


class Output(Struct, frozen=True, forbid_unknown_fields=True):
    """What one output is, for when the gate would guess wrongly."""

    role: Role


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of `gate.toml`, with their defaults."""

    sanity: Mode | None = None  # Overrides the server's --sanity.

    # Before publishing.
    loss_margin: Share = 0.05  # Reseeding alone moves the loss by a part of this.
    max_mean_gap: Positive = 0.4  # In logits, or in standard deviations of the label.
    min_row_ratio: Share = 0.65  # Catches half a file, and lets a window shrink over a holiday.
    max_odds_ratio: Ratio = 1.8  # Losing half of the positives gives at least 2.
    max_missing_rise: Share = 0.25

    # Replays. Each limit is a gross effect, which `min_rows` distinct rows are enough to show.
    min_rows: Rows = 20
    min_spread_ratio: Share = 0.05
    max_logit_shift: Positive = 2.5  # Retrains move by less than 1; real faults, by more than 4.
    max_scale_ratio: Ratio = 3.0
    min_slope: Annotated[float, Meta(le=1)] = 0.35  # A sound retrain has a slope near 1.

    max_slowdown: Ratio = 8.0  # The largest network of a family is about five times the smallest.

    # After switching.
    rollback_rows: Rows = 200  # Fewer broken rows than this, among healthy ones, are oddities.
    max_drift: Share = 0.12  # A shift of half a standard deviation moves 20% of rows.
    max_age_hours: Positive | None = None  # If unset, two missed nights for our own exports.
    keep_answers_days: Positive = 45  # A label that takes a month still finds its answer.

    bounds: dict[str, Bounds] = {}  # By the output names of the sanity report.
    outputs: dict[str, Output] = {}  # By the output names of the signature.


def read_limits(base: Location) -> Limits:
    path = base / LIMITS_FILE
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=Limits)
    except (FileNotFoundError, NotADirectoryError):
        return Limits()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}.{_choices(str(error))}") from error


def _choices(fault: str) -> str:
    if "unknown field" in fault:
        kind = Bounds if "$.bounds" in fault else Output if "$.outputs" in fault else Limits
        return f" The keys are: {', '.join(kind.__struct_fields__)}."
    if "$.outputs" in fault:
        return f" The roles are: {', '.join(get_args(Role))}."
    return f" The modes are: {', '.join(get_args(Mode))}." if "$.sanity" in fault else ""
