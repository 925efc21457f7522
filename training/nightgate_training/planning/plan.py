"""Everything that a task process is told, and what it tells in return."""

from typing import Literal

from msgspec import Struct

from nightgate_training.features.encoding import Features
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from nightgate_training.planning.recipe import Recipe
from nightgate_training.preparation.spool import Spool


class Plan(Struct, frozen=True):
    features: Features
    recipe: Recipe
    spool: Spool
    # Only the chief uses these.
    fingerprint: str
    checkpoint: str
    checkpoint_seconds: float
    summaries: str
    export: str
    warm_start: str | None


class Hello(Struct, tag=True):
    """What the tasks of a cluster must agree on, by topic."""

    task: Task
    facts: dict[str, str]


class Heartbeat(Struct, tag=True):
    pass


class Ready(Struct, tag=True):
    pass


class Rows(Struct, tag=True):
    """Part of a worker's share, for a host that does not have the chief's spool."""

    start: int
    width: int
    content: bytes


class Start(Struct, tag=True):
    plan: Plan
    layout: ClusterLayout
    task: Task


class Progress(Struct, tag=True):
    text: str = ""


class Trained(Struct, tag=True):
    predictions: bytes  # For the gate's rows, as float32.
    report: dict[str, float]


class Failure(Struct, tag=True):
    text: str
    # The input, the model or the installation would fail again on a restart. "task" is one that
    # died or froze, and "cluster" is what the others then meet.
    blame: Literal["input", "model", "installation", "task", "cluster"]


class Finish(Struct, tag=True):
    pass


Message = Hello | Heartbeat | Ready | Rows | Start | Progress | Trained | Failure | Finish
