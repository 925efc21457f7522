"""Time zones: which one a column's UTC offsets point to, and its offset at any moment.

A zone is a name such as `Europe/Berlin` or `UTC`, or a fixed offset such as `+05:30`.
"""

import functools

import numpy as np
import polars as pl

from nightgate_core.data.tensors import Array

UTC = "UTC"
_DAY_SECONDS, _STEP_SECONDS = 86_400, 900  # Clocks are changed on a quarter of an hour.
_DAYS = 47_482  # From 1970 to 2100. Outside these years, the nearest offset holds.
# A file gives offsets, not a name. One of these changes its clocks when any populous zone does.
_CHANGING_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Europe/Istanbul"),
    *("Europe/Chisinau", "Atlantic/Azores", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "America/Anchorage", "America/Halifax"),
    *("America/St_Johns", "America/Havana", "America/Mexico_City", "America/Santiago"),
    *("America/Sao_Paulo", "America/Asuncion", "Africa/Cairo", "Africa/Casablanca"),
    *("Asia/Jerusalem", "Asia/Beirut", "Asia/Amman", "Asia/Tehran", "Asia/Almaty"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)


def fixed_zone(offset_seconds: int) -> str:
    hours, minutes = divmod(abs(offset_seconds) // 60, 60)
    return f"{'-' if offset_seconds < 0 else '+'}{hours:02}:{minutes:02}" if offset_seconds else UTC


def zone_with(instants: Array, offsets: Array) -> str | None:
    """A zone that has these offsets at these Unix times. None if they are from several zones."""
    if (offsets == offsets[0]).all():
        return fixed_zone(int(offsets[0]))
    fitting = (zone for zone in _CHANGING_ZONES if (offsets_at(zone, instants) == offsets).all())
    return next(fitting, None)


def is_season_of(zone: str, other: str) -> bool:
    """Whether `zone` is one fixed offset, which is all that a season's rows show of `other`."""
    changes, offsets = offset_changes(zone)
    return not len(changes) and offsets[0] in offset_changes(other)[1]


def offsets_at(zone: str, instants: Array) -> Array:
    changes, offsets = offset_changes(zone)
    return offsets[np.searchsorted(changes, instants, side="right")]


@functools.cache
def offset_changes(zone: str) -> tuple[Array, Array]:
    """The Unix times at which its clocks change, and its offsets in seconds around them."""
    if zone[0] in "+-":
        seconds = 3600 * int(zone[1:3]) + 60 * int(zone[-2:])
        return np.zeros(0, np.int64), np.array([-seconds if zone[0] == "-" else seconds])
    days = np.arange(_DAYS) * _DAY_SECONDS
    daily = _looked_up(zone, days)
    changing = np.flatnonzero(np.diff(daily))
    steps = days[changing, None] + np.arange(0, _DAY_SECONDS + 1, _STEP_SECONDS)
    is_changed = _looked_up(zone, steps.ravel()).reshape(steps.shape) != daily[changing, None]
    changes = steps[np.arange(len(steps)), is_changed.argmax(axis=1)]
    return changes, np.concatenate([daily[:1], daily[changing + 1]])


def _looked_up(zone: str, instants: Array) -> Array:
    moments = pl.Series(instants * 1000).cast(pl.Datetime("ms", UTC)).dt.convert_time_zone(zone)
    return np.asarray(moments.dt.replace_time_zone(None).dt.epoch("s").to_numpy() - instants)
