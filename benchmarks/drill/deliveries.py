"""The two ways in which the drill gives a server a version, and the traffic that it sends."""

import numpy as np

from nightgate_core.errors import StatusError
from nightgate_core.publishing.publish import publish
from nightgate_core.versions import controls
from nightgate_core.versions.locations import open_store

REPLAYED_ROWS = 2000
_BURSTS, _REQUEST_ROWS = 4, 100


def copy_in(network, base):
    """With no manifest, as another trainer's own script would."""
    store = open_store(base)
    with store.reserve() as attempt:
        network.export(attempt.export)
        store.commit(attempt)
    return attempt.number


def publish_on_labels(network, night, base):
    """Returns the version's number, or the reason why it was refused."""
    try:
        with open_store(base).reserve() as attempt:
            network.export(attempt.export)
            outcome = publish(attempt, night.evidence(), native=False, training={})
    except StatusError as error:
        return f"It does not load: {error}"
    return outcome.version if outcome.published else outcome.verdict.reason


def install_on_labels(network, night, base):
    """Makes it the incumbent, as `promote` would if the gate refused it."""
    if isinstance(publish_on_labels(network, night, base), str):
        store = open_store(base)
        controls.promote(store, store.refused_exports()[0], None)


def around_the_switch(traffic):
    rows = min(REPLAYED_ROWS, len(traffic) // 2)
    return traffic[:rows], traffic[rows : 2 * rows]


def as_bursts(columns, request_rows=_REQUEST_ROWS):
    """The rows as a few bursts of requests."""
    rows = len(next(iter(columns.values())))
    bodies = [
        {
            "inputs": {
                name: cells[at : at + request_rows].tolist() for name, cells in columns.items()
            }
        }
        for at in range(0, rows, request_rows)
    ]
    places = np.array_split(range(len(bodies)), min(_BURSTS, len(bodies)))
    return [[bodies[place] for place in burst] for burst in places]
