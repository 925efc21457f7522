"""The plan of a training run, and the messages that pass between the chief and its tasks."""

from typing import Literal

from msgspec import Struct

from nightgate_training.features.encoding import Features
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from nightgate_training.planning.ensemble import Ensemble
from nightgate_training.planning.recipe import Recipe
from nightgate_training.preparation.spool import Spool


class Plan(Struct, frozen=True):
    """Everything that a task process needs in order to train."""

    features: Features
    recipe: Recipe  # Of the network that is exported.
    ensemble: Ensemble | None  # If there is one, that network learns from it.
    spool: Spool
    # Only the chief uses these.
    fingerprint: str
    checkpoint: str
    checkpoint_seconds: float
    summaries: str
    export: str
    warm_start: str | None  # The version to take the first weights from.
    backtest: Spool | None = None  # The rows of a second fit. Its gate rows are those to score.
    is_backtest_later: bool = False  # Whether they are the latest, and not those of new entities.


class Hello(Struct, tag=True):
    """A task's first message. Its `facts` must be the same on every task of the cluster."""

    task: Task
    facts: dict[str, str]


class Heartbeat(Struct, tag=True):
    """Shows that the sender is alive."""


class Ready(Struct, tag=True):
    """Says that a task has loaded TensorFlow."""


class Rows(Struct, tag=True):
    """Part of a worker's share, for a host that does not have the chief's spool."""

    start: int
    width: int
    content: bytes


class Start(Struct, tag=True):
    """Tells a task to begin."""

    plan: Plan
    layout: ClusterLayout
    task: Task


class Progress(Struct, tag=True):
    """Shows that training is getting on, with a line for the log if there is one."""

    text: str = ""
    done: float | None = None  # The share of all the training.


class Trained(Struct, tag=True):
    """The chief's result. The export is already at the plan's path."""

    predictions: bytes  # For the gate's rows, as float32.
    report: dict[str, float]
    backtest_predictions: bytes = b""


class Failure(Struct, tag=True):
    """Says why a task or the whole job has failed."""

    text: str
    # The input, the model or the installation would fail again on a restart. "task" is one that
    # died or froze, and "cluster" is what the others then meet.
    blame: Literal["input", "model", "installation", "task", "cluster"]


class Finish(Struct, tag=True):
    """Tells a task on another host that the job has ended well."""


Message = Hello | Heartbeat | Ready | Rows | Start | Progress | Trained | Failure | Finish
