"""Declares every setting of a training job once, and loads them from `job.toml` and flags."""

import difflib
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from nightgate_core.buckets.paths import is_url, require_local
from nightgate_core.errors import InputError
from nightgate_training.config.read_options import Kind, ReadOptions

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Natural = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[float, Meta(gt=0)]
Seconds = Annotated[float, Meta(ge=0)]
Factor = Annotated[float, Meta(gt=0, le=1)]
Decay = Annotated[float, Meta(ge=0, lt=1)]
Probability = Annotated[float, Meta(gt=0, lt=1)]
Name = Annotated[str, Meta(min_length=1)]
Task = Literal["classification", "regression"]
Strategy = Literal["allreduce", "ps"]
Event = Literal["published", "refused", "failed", "alert"]
OptimizerName = Literal["adam", "adagrad", "sgd", "ftrl"]
ScheduleName = Literal["constant", "cosine", "exponential", "plateau"]

BUILT_IN_MODELS = ("auto", "linear", "dnn")
MAX_QUANTILES = 99
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])")
# Lists whose items are joined by commas in one flag. For the others, the flag is repeated.
COMMA_LISTS = ("hidden_units", "column_names", "notify", "quantiles")
_LISTS = ("data", "eval_data", "label", "ignore", "missing", "slice", *COMMA_LISTS)


# The sections of `train --help`.
TABLE = "the table"
MODEL = "the model (defaults suit the table)"
CLUSTER = "clusters (TF_CONFIG also places a task)"
NIGHTLY = "nightly runs"


def _flag(section: str, placeholder: str, purpose: str) -> Meta:
    """Declares a setting's command-line flag. Its name, type and default are the field's own."""
    return Meta(description=purpose, extra={"section": section, "placeholder": placeholder})


class Learning(Struct, frozen=True, kw_only=True):
    """The settings that decide what model is learned. One that is None is chosen for the table."""

    label: Annotated[tuple[Name, ...], _flag(TABLE, "COL", "what to predict; repeat for several")]
    task: Annotated[Task | None, _flag(TABLE, "", "default: by the label")] = None
    # `ignore` and `type` have the same flags as in the other commands that read a table.
    ignore: tuple[str, ...] = ()
    type: dict[str, Kind] = {}
    id_column: Annotated[
        Name | None, _flag(TABLE, "COL", "names each row; it keys the split, and is no input")
    ] = None
    group_column: Annotated[
        Name | None, _flag(TABLE, "COL", "keeps the rows of one group on one side of the split")
    ] = None
    independent_rows: Annotated[bool, _flag(TABLE, "", "do not look for groups of rows")] = False
    time_column: Annotated[Name | None, _flag(TABLE, "COL", "says when each row happened")] = None
    label_delay: Annotated[
        str | None, _flag(TABLE, "AGE", "labels younger than this, such as 7d, are not yet final")
    ] = None
    weight_column: Annotated[Name | None, _flag(TABLE, "COL", "weights each row")] = None
    slice: Annotated[
        tuple[Name, ...], _flag(TABLE, "COL", "refuse a model that is worse on any of its segments")
    ] = ()
    threshold: Annotated[
        Probability | None, _flag(TABLE, "P", "the probability from which callers act")
    ] = None
    positive: Annotated[
        Name | None, _flag(TABLE, "CLASS", "the class that the threshold is for (default: second)")
    ] = None
    window: Annotated[
        Count | str | None, _flag(NIGHTLY, "N|AGE", "only the last N files, or such as 30d")
    ] = None
    max_categories: Annotated[Count, _flag(MODEL, "N", "for each column")] = 200_000
    model: Annotated[Name, _flag(MODEL, "KIND", "auto, linear, dnn or FILE.py:FUNCTION")] = "auto"
    quantiles: Annotated[
        tuple[Probability, ...], _flag(MODEL, "P,P", "also predict these, such as 0.1,0.9")
    ] = ()
    no_ensemble: Annotated[bool, _flag(MODEL, "", "train one network, sooner and less well")] = (
        False
    )
    hidden_units: Annotated[
        tuple[Count, ...] | None, _flag(MODEL, "N,N", "layer widths, such as 10,15,10")
    ] = None
    optimizer: Annotated[OptimizerName, _flag(MODEL, "", "how weights are updated")] = "adam"
    learning_rate: Annotated[Positive | None, _flag(MODEL, "RATE", "before any decay")] = None
    schedule: Annotated[ScheduleName | None, _flag(MODEL, "", "how the rate falls")] = None
    decay_rate: Annotated[Factor | None, _flag(MODEL, "X", "the factor of each fall")] = None
    decay_steps: Annotated[Count | None, _flag(MODEL, "N", "for each exponential fall")] = None
    staircase: Annotated[bool, _flag(MODEL, "", "fall in jumps, not smoothly")] = False
    ema_decay: Annotated[
        Decay | None, _flag(MODEL, "X", "of the weights' moving average; 0 is off")
    ] = None
    batch_size: Annotated[Count | None, _flag(MODEL, "N", "rows a step, over all workers")] = None
    epochs: Annotated[Count | None, _flag(MODEL, "N", "train for exactly this many passes")] = None
    max_steps: Annotated[Count | None, _flag(MODEL, "N", "or for exactly this many steps")] = None
    patience: Annotated[Count | None, _flag(MODEL, "N", "evaluations with no gain to wait for")] = (
        None
    )
    sync_steps: Annotated[Count | None, _flag(CLUSTER, "N", "between exchanges of weights")] = None
    seed: Annotated[Natural, _flag(MODEL, "N", "of the first weights and the order of rows")] = 0
    warm_start: Annotated[bool, _flag(NIGHTLY, "", "start from the incumbent's weights")] = False

    @property
    def allows_ensemble(self) -> bool:
        """Whoever says how to train a network means one network."""
        is_told = any(getattr(self, key) != getattr(_DEFAULTS, key) for key in _TRAINING_KEYS)
        return self.model == "auto" and not is_told

    @property
    def model_file(self) -> Path | None:
        return None if self.model in BUILT_IN_MODELS else Path(self.model.rpartition(":")[0])


_DEFAULTS = Learning(label=())
_TRAINING_KEYS = (
    *("no_ensemble", "hidden_units", "optimizer", "learning_rate", "schedule", "decay_rate"),
    *("decay_steps", "staircase", "ema_decay", "batch_size", "epochs", "max_steps", "patience"),
    "warm_start",
)


class Running(Struct, frozen=True, kw_only=True):
    """The settings that say where and how the job runs, and do not change what it learns."""

    data: tuple[Name, ...]  # The command's positional arguments.
    export: Annotated[Name, _flag(TABLE, "BASE", "the model's directory of versions")]
    eval_data: Annotated[
        tuple[Name, ...], _flag(TABLE, "DATA", "evaluate on these rows, and hold none out")
    ] = ()
    workers: Annotated[Count | None, _flag(CLUSTER, "N", "start this many on this machine")] = None
    strategy: Annotated[
        Strategy | None, _flag(CLUSTER, "", "ps is asynchronous parameter servers")
    ] = None
    job_name: Annotated[str | None, _flag(CLUSTER, "JOB", "this task: chief, worker or ps")] = None
    task_index: Annotated[int | None, _flag(CLUSTER, "N", "this task's index, from 0")] = None
    chief_host: Annotated[str | None, _flag(CLUSTER, "HOST:PORT", "default: worker 0")] = None
    ps_hosts: Annotated[str | None, _flag(CLUSTER, "HOST:PORT,...", "parameter servers")] = None
    worker_hosts: Annotated[str | None, _flag(CLUSTER, "HOST:PORT,...", "all workers")] = None
    # A scheduler may have to pull an image before a task appears.
    startup_timeout: Annotated[Positive, _flag(CLUSTER, "SECONDS", "for tasks to appear")] = 120.0
    heartbeat_timeout: Annotated[Positive, _flag(CLUSTER, "SECONDS", "for a silent task")] = 30.0
    # Compiling or exporting a large model takes minutes.
    progress_timeout: Annotated[Positive, _flag(CLUSTER, "SECONDS", "for a stuck job")] = 600.0
    max_restarts: Annotated[Natural, _flag(CLUSTER, "N", "of a local cluster")] = 2
    checkpoint_seconds: Annotated[Seconds, _flag(CLUSTER, "SECONDS", "between checkpoints")] = 10.0
    tensorboard: Annotated[Name | None, _flag(MODEL, "DIR", "write summaries here")] = None
    force: Annotated[bool, _flag(NIGHTLY, "", "train even if nothing has changed")] = False
    max_data_age: Annotated[
        str | None, _flag(NIGHTLY, "AGE", "fail if the newest file is older, such as 26h")
    ] = None
    keep_versions: Annotated[
        Count | None, _flag(NIGHTLY, "N", "delete all but the newest N sound ones")
    ] = None
    webhook: Annotated[str | None, _flag(NIGHTLY, "URL", "post the result here as JSON")] = None
    notify: Annotated[tuple[Event, ...], _flag(NIGHTLY, "A,B", "events to post")] = get_args(Event)
    json: Annotated[bool, _flag(TABLE, "", "print the result as JSON")] = False


class Settings(Struct, frozen=True):
    """All the settings of one job."""

    learning: Learning
    running: Running
    reading: ReadOptions


KEYS = (*Learning.__struct_fields__, *Running.__struct_fields__, *ReadOptions.__struct_fields__)


def load_settings(flags: Mapping[str, Any], config: Path | None = None) -> Settings:
    """`flags` holds only those that were given. They outrank the file."""
    from_file = _read_config(config) if config else {}
    if flags.keys() & {"epochs", "max_steps"}:
        from_file = {k: v for k, v in from_file.items() if k not in ("epochs", "max_steps")}
    values = {**from_file, **flags}
    if str(values.get("window")).isdecimal():
        values["window"] = int(values["window"])
    if "label_delay" in values:
        values["label_delay"] = str(values["label_delay"])
    for key, flag in {"data": "DATA", "label": "--label COL", "export": "--export BASE"}.items():
        if not values.get(key):
            raise InputError(f"Give {flag}, or the key {key!r} in a --config file.")

    def section(kind: Any) -> Any:
        own = {key: values[key] for key in kind.__struct_fields__ if key in values}
        try:
            return msgspec.convert(own, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$.")
            key = re.split(r"\W", place)[0]
            name = flag_name(key) if key in flags else f"{config}: {key}"
            raise InputError(f"{name} cannot be {values[key]!r}. {problem}.") from error

    settings = Settings(section(Learning), section(Running), section(ReadOptions))
    _check_learning(settings.learning)
    _check_running(settings.running)
    return settings


def seconds_in(duration: str, flag: str) -> float:
    found = _DURATION.fullmatch(duration.strip().lower())
    if not found or not float(found[1]):
        raise InputError(f"{flag} takes a duration such as 90m, 26h or 7d, not {duration!r}.")
    return float(found[1]) * _SECONDS[found[2]]


def plain_delay(delay: str) -> float | None:
    """The value of a `--label-delay` that has no unit, or is zero. None for any other."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)|(0+) ?[smhdw]", delay.strip().lower())
    return float(found[1] or found[2]) if found else None


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error
    values: dict[str, Any] = {}
    for spelling, value in written.items():
        key = spelling.replace("-", "_")
        if key not in KEYS:
            close = difflib.get_close_matches(key.lower(), KEYS, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(KEYS)}."
            raise InputError(f"{path} has an unknown key {spelling!r}. {advice}")
        if key in values:
            raise InputError(f"{path} sets {key!r} twice.")
        if key in COMMA_LISTS and isinstance(value, str):
            value = [part.strip() for part in value.split(",")]
        values[key] = [value] if key in _LISTS and type(value) is not list else value

    # Cron starts a job in the home directory, so paths are taken from the file's own.
    def placed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(placed, value))
        is_path = value and isinstance(value, str) and not is_url(value)
        return str(path.absolute().parent / Path(value).expanduser()) if is_path else value

    paths = ["data", "eval_data", "export", "tensorboard"]
    paths += ["model"] if ":" in str(values.get("model")) else []
    return values | {key: placed(values[key]) for key in paths if key in values}


def _check_learning(learning: Learning) -> None:
    _require_finite(learning)
    if learning.epochs and learning.max_steps:
        raise InputError("Give --epochs or --max-steps, not both.")
    if learning.model_file:
        if ":" not in learning.model:
            raise InputError(
                f"--model takes auto, linear, dnn or FILE.py:FUNCTION, not {learning.model!r}."
            )
        if not learning.model_file.is_file():
            raise InputError(f"--model: {learning.model_file} is not a file.")
    if learning.hidden_units is not None:
        if learning.model not in ("auto", "dnn"):
            raise InputError("--hidden-units applies only to --model dnn and --model auto.")
        if not learning.hidden_units:
            raise InputError("--hidden-units is empty. For no hidden layer, use --model linear.")
    if learning.schedule not in (None, "exponential"):
        for key in ("decay_steps", "staircase"):
            if getattr(learning, key):
                raise InputError(f"{flag_name(key)} applies only to --schedule exponential.")
        if learning.decay_rate and learning.schedule != "plateau":
            raise InputError("--decay-rate applies only to --schedule exponential and plateau.")
    if isinstance(learning.window, str):
        seconds_in(learning.window, "Besides a number of files, --window")
    if learning.label_delay is not None and plain_delay(learning.label_delay) is None:
        seconds_in(learning.label_delay, "--label-delay")
    if len(set(learning.quantiles)) > MAX_QUANTILES:
        raise InputError(f"--quantiles takes at most {MAX_QUANTILES} levels.")
    if learning.positive and not learning.threshold:
        raise InputError("--positive needs --threshold.")
    if learning.group_column and learning.independent_rows:
        raise InputError("Give --group-column or --independent-rows, not both.")
    if len(learning.label) > 1 and learning.task == "classification":
        raise InputError("Classification takes one --label. Only regression takes several.")


def _check_running(running: Running) -> None:
    _require_finite(running)
    require_local(running.tensorboard, "--tensorboard")
    if running.max_data_age is not None:
        seconds_in(running.max_data_age, "--max-data-age")


def _require_finite(section: Struct) -> None:
    for key, value in msgspec.structs.asdict(section).items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{flag_name(key)} cannot be {value}.")
