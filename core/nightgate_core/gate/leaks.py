"""Holds a candidate that owes its score to a column which has begun to give the label away.

Such a column is filled in after the outcome, as a refund is after a fraud. It makes every figure
better, and is empty when a prediction is really needed.
"""

import shlex
from collections.abc import Iterator, Mapping

from nightgate_core.data.schema import Schema
from nightgate_core.versions.manifest import Manifest, TableFacts
from nightgate_core.versions.verdict import Finding

# The share of a constant guess's loss that one column must remove by itself. A copy of the class
# that is wrong in a tenth of the rows removes about half, and an honest column with an AUC of 0.85
# about a third. Among numbers honest columns explain more, as floor area does of a price.
MAX_CLASS_SHARE, MAX_NUMBER_SHARE = 0.4, 0.85
_COPY_SHARE = 0.98  # An exact copy scores only about this, since its values are put in bins.
_LEAST_CHANCE = 0.002
_RECORDED_PART = 0.7  # Columns near the limit are recorded too, so that noise alone is not news.


def revealing_columns(shares: Mapping[str, float], schema: Schema) -> dict[str, float]:
    """The columns worth recording, from the share of the loss that each removes by itself."""
    least = _RECORDED_PART * _limit(schema)
    return {name: round(share, 3) for name, share in shares.items() if share >= least}


def judge_leaks(
    schema: Schema,
    table: TableFacts,
    incumbent: Manifest,
    *,
    incumbent_share: float,
    candidate_share: float,
    gain: float,
) -> Iterator[Finding]:
    """Yields faults only.

    The two shares are those of a constant's loss that each model removes with all its inputs, and
    `gain` is the share of the incumbent's loss that the candidate removes.
    """
    before, names = incumbent.table.revealing_columns, {c.name for c in schema.columns}
    known = {column.name for column in incumbent.schema.columns}
    # A strong column that was only renamed tells no more than it did.
    renamed = max((share for n, share in (before or {}).items() if n not in names), default=0)
    for name, share in (table.revealing_columns or {}).items():
        is_news = name not in (known if before is None else before) and share > renamed + 0.05
        outdoes = 1 - share < 0.9 * (1 - incumbent_share) or gain > 0.4
        is_cause = not schema.classes and _is_one_cause(share, incumbent_share, candidate_share)
        if share >= _limit(schema) and is_news and outdoes and not is_cause:
            message = (
                f"{'Column' if name in known else 'The new column'} {name!r} gives the label away. "
                f"Alone it explains {share:.0%} of it, where all of the incumbent's inputs explain "
                f"{max(incumbent_share, 0):.0%}. If it is not known at the time of a prediction, "
                f"pass --ignore {shlex.quote(name)}. If it is, promote this export."
            )
            yield Finding("leak", "refused", message, share, _limit(schema))


def _is_one_cause(share: float, incumbent_share: float, candidate_share: float) -> bool:
    """Whether the other inputs explain most of what this column leaves, as age does beside area.

    A noisy copy of the label is a second estimate of it, and two estimates together can only get
    down to `combined`. A model that leaves nothing at all to chance has been told the answer.
    """
    combined = 1 / sum(1 / max(1 - each, 1e-9) for each in (share, incumbent_share))
    return share < _COPY_SHARE and _LEAST_CHANCE < 1 - candidate_share < combined / 2


def _limit(schema: Schema) -> float:
    return MAX_CLASS_SHARE if schema.classes else MAX_NUMBER_SHARE
