"""Fills in what the user left open, from the size and shape of the table alone."""

import math

from msgspec import Struct
from msgspec.structs import replace

from nightgate_training.config.settings import Learning, OptimizerName, ScheduleName
from nightgate_training.features.encoding import Features

# Adam's rate for each kind of model, and what the other optimizers need in proportion.
_ADAM_RATES = {"auto": 0.02, "linear": 0.02, "dnn": 0.003}
_OTHER_RATES = {"adagrad": 0.1, "ftrl": 0.1, "sgd": 0.05}
_MAX_SYNC_STEPS = 128  # Beyond this, an exchange costs nothing more to speak of.
_MAX_BLOCK_CELLS = 8_000_000
_MIN_EVALUATION_STEPS, _MAX_EVALUATION_ROWS = 32, 500_000
# Training that stops by itself sees at most this many rows, or this many passes of a large table.
_MAX_ROWS_SEEN, _MIN_EPOCHS = 3_000_000, 3
_MAX_STEPS = 20_000
_AUTO_EPOCHS, _MIN_AUTO_STEPS = 60, 1000
_MIN_AUTO_EXCHANGES = 200  # Its rate is high, and its best weights may come in the first epoch.
_FEW_OUTPUTS = 8
# Of a normal prior on embeddings. Without it Adam takes its longest steps for the rarest
# categories, and learns their rows by heart in the second epoch.
_EMBEDDING_DEVIATION = 0.3
_COSINE_TOLERANCE = 0.01


class Recipe(Struct, frozen=True, kw_only=True):
    """How a model is trained: the user's settings, with every open choice made."""

    model: str
    hidden_units: tuple[int, ...]
    optimizer: OptimizerName
    learning_rate: float
    schedule: ScheduleName
    decay_rate: float
    decay_steps: int
    staircase: bool
    ema_decay: float
    weight_decay: float  # The share that a step at the full rate takes off.
    embedding_penalty: float  # On half the sum of their squares.
    batch_size: int  # Over all workers.
    steps: int
    stops_early: bool
    patience: int
    tolerance: float  # Training goes on while the loss is within this share of its best.
    evaluation_steps: int
    sync_steps: int
    seed: int


def choose_recipe(learning: Learning, features: Features, rows: int, workers: int) -> Recipe:
    batch_size = learning.batch_size or _batch_size(rows, features)
    batch_size = workers * math.ceil(min(batch_size, max(rows, 32)) / workers)
    exact = learning.max_steps or math.ceil((learning.epochs or 0) * rows / batch_size)
    is_auto = learning.model == "auto"
    steps = exact or _most_steps(rows, batch_size, is_auto=is_auto)
    # Only the chief evaluates, so more workers do more between evaluations.
    between = max(min(rows, _MAX_EVALUATION_ROWS * workers) // batch_size, _MIN_EVALUATION_STEPS)
    # Workers drift apart between exchanges, which a short run has no time to make up for.
    exchanges = _MIN_AUTO_EXCHANGES if is_auto and workers > 1 else 16
    sync_steps = learning.sync_steps or min(between // 2, _MAX_SYNC_STEPS, steps // exchanges)
    block_limit = _MAX_BLOCK_CELLS * workers // (batch_size * features.row_width)
    sync_steps = max(min(sync_steps, block_limit, steps), 1)
    evaluation_steps = sync_steps * max(round(between / sync_steps), 1)
    schedule = _schedule(learning, has_horizon=bool(exact) or is_auto)
    # Much of a cosine's gain comes late, so only a long drought and a worse loss end it.
    patience = max(steps // evaluation_steps // 3, 4) if schedule == "cosine" else 4
    return Recipe(
        model=learning.model,
        hidden_units=learning.hidden_units or _hidden_units(learning.model, features),
        optimizer=learning.optimizer,
        learning_rate=learning.learning_rate
        or _OTHER_RATES.get(learning.optimizer)
        or _ADAM_RATES.get(learning.model, _ADAM_RATES["dnn"]),
        schedule=schedule,
        decay_rate=learning.decay_rate or (0.3 if schedule == "plateau" else 0.5),
        decay_steps=learning.decay_steps or max(steps // 4, 1),
        staircase=learning.staircase,
        ema_decay=0.99 if learning.ema_decay is None else learning.ema_decay,
        weight_decay=_weight_decay(features, rows / batch_size) if is_auto else 0.0,
        embedding_penalty=1 / (rows * _EMBEDDING_DEVIATION**2) if is_auto else 0.0,
        batch_size=batch_size,
        steps=steps,
        stops_early=not exact or learning.patience is not None,
        patience=learning.patience or patience,
        tolerance=_COSINE_TOLERANCE if schedule == "cosine" and not learning.patience else 0.0,
        evaluation_steps=evaluation_steps,
        sync_steps=sync_steps,
        seed=learning.seed,
    )


def backtest_recipe(recipe: Recipe) -> Recipe:
    """A long run's backtest takes a third of its steps, so its figures err on the poor side."""
    return replace(recipe, steps=max(recipe.steps // 3, min(recipe.steps, _MIN_AUTO_STEPS)))


def _batch_size(rows: int, features: Features) -> int:
    """Grows as the root of the rows. Every step updates every id, so many ids want fewer steps."""
    wanted = max(2 * math.sqrt(rows), features.ids / 32)
    return min(max(1 << round(math.log2(wanted)), 32), 4096)


def _most_steps(rows: int, batch_size: int, *, is_auto: bool) -> int:
    most = min(_MAX_ROWS_SEEN // batch_size, _MAX_STEPS)
    if is_auto:
        most = min(most, max(_AUTO_EPOCHS * rows // batch_size, _MIN_AUTO_STEPS))
    return max(most, _MIN_EPOCHS * rows // batch_size, 1)


def _weight_decay(features: Features, epoch_steps: float) -> float:
    """A label of two classes says least about its row, so most of what fits it closely is noise.

    The weights of a large table still remember half an epoch.
    """
    return min(0.01 if len(features.schema.classes) == 2 else 0.0015, 2 / epoch_steps)


def _schedule(learning: Learning, *, has_horizon: bool) -> ScheduleName:
    if learning.schedule:
        return learning.schedule
    if learning.decay_steps or learning.staircase:
        return "exponential"
    return "cosine" if has_horizon and not learning.decay_rate else "plateau"


def _hidden_units(model: str, features: Features) -> tuple[int, ...]:
    """Every request pays for each unit, and wider layers gained little on validation rows."""
    if model == "auto" and features.outputs > _FEW_OUTPUTS:
        return (192, 128)
    return (128, 64) if model in ("auto", "dnn") else ()
