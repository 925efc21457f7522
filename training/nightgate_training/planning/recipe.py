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
_MAX_CURVE_DECAY = 0.002  # Few rows reach any one knot, so it has to remember longer.
TIME_DROPOUT = 1 / 3
_COSINE_TOLERANCE = 0.01


class Style(Struct, frozen=True):
    """How `auto` is held back from learning noise. With the defaults, it is not."""

    # The share of a weight that a step takes off, for each unit of the learning rate.
    kernel_decay: float = 0.0
    curve_decay: float = 0.0
    bend_pace: float = 0.05  # How fast a curve's bends are learned, beside its trend.
    # These are on half the sum of the embeddings' squares.
    embedding_penalty: float = 0.0
    word_penalty: float = 0.0
    dropout: float = 0.0
    time_dropout: float = 0.0
    # The rest apply only to the members of an ensemble.
    word_dropout: float = 0.0
    word_pace: float = 1.0
    # These are on the lengths of vectors, which sets the needless ones to zero.
    trend_penalty: float = 0.0
    bend_penalty: float = 0.0
    sharpness: float = 100.0  # Of the activation. A quarter is about swish.
    shortcut: float = 0.0  # Of a linear path from the inputs to the outputs.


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
    style: Style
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
    sync_steps = bounded_sync_steps(min(sync_steps, steps), features, batch_size, workers)
    evaluation_steps = sync_steps * max(round(between / sync_steps), 1)
    schedule = _schedule(learning, has_horizon=bool(exact) or is_auto)
    # Much of a cosine's gain comes late, so only a long drought and a worse loss end it.
    patience = max(steps // evaluation_steps // 3, 4) if schedule == "cosine" else 4
    rate = (
        learning.learning_rate
        or _OTHER_RATES.get(learning.optimizer)
        or _ADAM_RATES.get(learning.model, _ADAM_RATES["dnn"])
    )
    return Recipe(
        model=learning.model,
        hidden_units=learning.hidden_units or _hidden_units(learning.model, features),
        optimizer=learning.optimizer,
        learning_rate=rate,
        schedule=schedule,
        decay_rate=learning.decay_rate or (0.3 if schedule == "plateau" else 0.5),
        decay_steps=learning.decay_steps or max(steps // 4, 1),
        staircase=learning.staircase,
        ema_decay=0.99 if learning.ema_decay is None else learning.ema_decay,
        style=_style(features, rows, batch_size, rate) if is_auto else Style(),
        batch_size=batch_size,
        steps=steps,
        stops_early=not exact or learning.patience is not None,
        patience=learning.patience or patience,
        tolerance=_COSINE_TOLERANCE if schedule == "cosine" and not learning.patience else 0.0,
        evaluation_steps=evaluation_steps,
        sync_steps=sync_steps,
        seed=learning.seed,
    )


def bounded_sync_steps(wanted: int, features: Features, batch_size: int, workers: int) -> int:
    """The rows of a block of so many steps must fit in memory."""
    return max(min(wanted, _MAX_BLOCK_CELLS * workers // (batch_size * features.row_width)), 1)


def backtest_recipe(recipe: Recipe) -> Recipe:
    """A long run's backtest takes a third of its steps, so its figures err on the poor side."""
    return replace(recipe, steps=max(recipe.steps // 3, min(recipe.steps, _MIN_AUTO_STEPS)))


def _batch_size(rows: int, features: Features) -> int:
    """Grows as the root of the rows. Every step updates every id, so many ids want fewer steps."""
    wanted = max(2 * math.sqrt(rows), (features.ids + 3 * features.words) / 32)
    return min(max(1 << round(math.log2(wanted)), 32), 4096)


def _most_steps(rows: int, batch_size: int, *, is_auto: bool) -> int:
    most = min(_MAX_ROWS_SEEN // batch_size, _MAX_STEPS)
    if is_auto:
        most = min(most, max(_AUTO_EPOCHS * rows // batch_size, _MIN_AUTO_STEPS))
    return max(most, _MIN_EPOCHS * rows // batch_size, 1)


def _style(features: Features, rows: int, batch_size: int, rate: float) -> Style:
    """A label of two classes says least about its row, so most of what fits it closely is noise.

    The weights of a large table still remember half an epoch.
    """
    decay = min(0.01 if len(features.schema.classes) == 2 else 0.0015, 2 * batch_size / rows)
    return Style(
        kernel_decay=decay / rate,
        curve_decay=min(decay, _MAX_CURVE_DECAY) / rate,
        embedding_penalty=1 / (rows * _EMBEDDING_DEVIATION**2),
        word_penalty=1 / (rows * _EMBEDDING_DEVIATION**2),
        dropout=0.15,
        time_dropout=TIME_DROPOUT,
    )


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
