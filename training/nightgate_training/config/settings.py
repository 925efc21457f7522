"""Every setting of a training job, from `job.toml` and from flags."""

import difflib
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from nightgate_core.errors import InputError
from nightgate_training.config.read_options import Kind, ReadOptions

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Natural = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[float, Meta(gt=0)]
Name = Annotated[str, Meta(min_length=1)]
OptimizerName = Literal["adam", "adagrad", "sgd", "ftrl"]
ScheduleName = Literal["constant", "cosine", "exponential", "plateau"]

BUILT_IN_MODELS = ("auto", "linear", "dnn")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])")
_LISTS = ("data", "eval_data", "label", "ignore", "missing", "hidden_units", "column_names")


class Learning(Struct, frozen=True, kw_only=True):
    """The settings that shape the model. What is None is chosen for the table."""

    label: tuple[Name, ...]
    task: Literal["classification", "regression"] | None = None
    ignore: tuple[str, ...] = ()
    type: dict[str, Kind] = {}
    time_column: Name | None = None
    weight_column: Name | None = None
    window: Count | str | None = None
    max_categories: Count = 200_000
    model: Name = "auto"
    hidden_units: tuple[Count, ...] | None = None
    optimizer: OptimizerName = "adam"
    learning_rate: Positive | None = None
    schedule: ScheduleName | None = None
    decay_rate: Annotated[float, Meta(gt=0, le=1)] | None = None
    decay_steps: Count | None = None
    staircase: bool = False
    ema_decay: Annotated[float, Meta(ge=0, lt=1)] | None = None
    batch_size: Count | None = None
    epochs: Count | None = None
    max_steps: Count | None = None
    patience: Count | None = None
    sync_steps: Count | None = None
    seed: Natural = 0
    warm_start: bool = False

    @property
    def model_file(self) -> Path | None:
        return None if self.model in BUILT_IN_MODELS else Path(self.model.rpartition(":")[0])


class Running(Struct, frozen=True, kw_only=True):
    """Where and how the job runs."""

    data: tuple[Name, ...]
    export: Name
    eval_data: tuple[Name, ...] = ()
    workers: Count | None = None
    strategy: Literal["allreduce", "ps"] | None = None
    job_name: str | None = None
    task_index: int | None = None
    chief_host: str | None = None
    ps_hosts: str | None = None
    worker_hosts: str | None = None
    startup_timeout: Positive = 120.0  # A scheduler may have to pull an image first.
    heartbeat_timeout: Positive = 30.0
    progress_timeout: Positive = 600.0  # Compiling or exporting a large model takes minutes.
    max_restarts: Natural = 2
    checkpoint_seconds: Annotated[float, Meta(ge=0)] = 10.0
    tensorboard: Name | None = None
    force: bool = False
    max_data_age: str | None = None
    keep_versions: Count | None = None
    webhook: str | None = None
    notify: tuple[Literal["published", "refused", "failed"], ...] = (
        "published",
        "refused",
        "failed",
    )
    json: bool = False


class Settings(Struct, frozen=True):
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
            name = _flag(key) if key in flags else f"{config}: {key}"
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


def _flag(key: str) -> str:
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
        if key in ("hidden_units", "column_names", "notify") and isinstance(value, str):
            value = [part.strip() for part in value.split(",")]
        values[key] = [value] if key in (*_LISTS, "notify") and type(value) is not list else value

    # Cron starts a job in the home directory, so paths are taken from the file's own.
    def placed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(placed, value))
        is_path = value and isinstance(value, str)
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
                raise InputError(f"{_flag(key)} applies only to --schedule exponential.")
        if learning.decay_rate and learning.schedule != "plateau":
            raise InputError("--decay-rate applies only to --schedule exponential and plateau.")
    if isinstance(learning.window, str):
        seconds_in(learning.window, "Besides a number of files, --window")
    if len(learning.label) > 1 and learning.task == "classification":
        raise InputError("Classification takes one --label. Only regression takes several.")


def _check_running(running: Running) -> None:
    _require_finite(running)
    if running.max_data_age is not None:
        seconds_in(running.max_data_age, "--max-data-age")


def _require_finite(section: Struct) -> None:
    for key, value in msgspec.structs.asdict(section).items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{_flag(key)} cannot be {value}.")
