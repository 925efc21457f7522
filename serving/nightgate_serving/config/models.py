"""Which models to serve, from a path, from flags or from a model config."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.failures import BucketError, BucketRefusal
from nightgate_core.buckets.paths import Location, parse_location
from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import InputError
from nightgate_core.versions.deadlines import StorageTimeout
from nightgate_core.versions.locations import bases_in, holds_any, open_store
from nightgate_core.versions.policy import Selection
from nightgate_proto import management_pb2 as pb
from nightgate_serving.config.settings import Settings
from nightgate_serving.config.upstream_files import read_message

# For reads before the server is up. One model's hung mount must not keep the others from serving.
STARTUP_DEADLINE_SECONDS = 2


@dataclass(frozen=True)
class ModelConfig:
    """One model to serve: where its versions are, and which of them are wanted."""

    name: str
    base: Location
    selection: Selection = field(default_factory=Selection)


def configured_models(settings: Settings) -> list[ModelConfig]:
    if file := settings.model_config_file:
        config = read_message(file, pb.ModelServerConfig())
        try:
            return from_message(config)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    if base := settings.model_base_path:
        _refuse_a_version(base)
        return [ModelConfig(settings.model_name or "default", base)]
    return _models_under(settings.path or Path(), settings.model_name)


def checked_models(settings: Settings) -> list[ModelConfig]:
    """As `configured_models`, but a mistake in any limits, or a wrong key, stops the start."""

    def check(model: ModelConfig) -> None:
        with _despite_an_outage():
            open_store(model.base, deadline_seconds=STARTUP_DEADLINE_SECONDS).limits()

    in_parallel(check, models := configured_models(settings))
    return models


@contextlib.contextmanager
def _despite_an_outage() -> Iterator[None]:
    """The manager raises an alert for that, and serves once the store is back."""
    try:
        yield
    except BucketRefusal:
        raise
    except (BucketError, StorageTimeout):
        pass


def from_message(config: pb.ModelServerConfig) -> list[ModelConfig]:
    if not config.HasField("model_config_list"):
        raise InputError("The config has no model_config_list.")
    models: dict[str, ModelConfig] = {}
    for entry in config.model_config_list.config:
        if not entry.name:
            raise InputError("A model has no name.")
        if entry.name in models:
            raise InputError(f"Model {entry.name!r} is listed twice.")
        models[entry.name] = _model(entry)
    return list(models.values())


def _model(entry: pb.ModelConfig) -> ModelConfig:
    name, policy = entry.name, entry.model_version_policy
    if entry.model_platform != "tensorflow" and (
        entry.model_platform or entry.model_type != pb.ModelConfig.TENSORFLOW
    ):
        raise InputError(f'Model {name!r} needs model_platform: "tensorflow".')
    if entry.HasField("logging_config"):
        raise InputError(f"Model {name!r} has a logging_config. Use --prediction-log instead.")
    base = parse_location(entry.base_path)
    if isinstance(base, Path) and not base.is_absolute():
        raise InputError(f"The base_path of {name!r} must be absolute, and is {entry.base_path!r}.")
    selection = Selection(
        latest=None if policy.HasField("all") else policy.latest.num_versions or 1,
        specific=tuple(policy.specific.versions) if policy.HasField("specific") else None,
        labels=dict(entry.version_labels),
    )
    return ModelConfig(name, base, selection)


def new_models(settings: Settings, known: Collection[Location]) -> list[ModelConfig]:
    """The models that have appeared under the served path, other than those at `known`."""
    if not settings.path or settings.model_name:
        return []
    return [ModelConfig(base.name, base) for base in bases_in(settings.path, known)]


def _models_under(path: Location, name: str | None) -> list[ModelConfig]:
    """`path` is one model's directory, or a directory of those."""
    if isinstance(path, Path) and not path.is_dir():  # In a bucket, an empty one does not exist.
        raise InputError(f"{path} is not a directory. Give the one that models are exported to.")
    children = []
    with _despite_an_outage():
        children = [] if name else bases_in(path)
    _refuse_a_version(path)
    if not children:
        return [ModelConfig(name or path.name, path)]
    return [ModelConfig(child.name, child) for child in children]


def is_one_version(path: Location) -> bool:
    with _despite_an_outage():
        return holds_any(path, [GRAPH_FILE])
    return False


def _refuse_a_version(path: Location) -> None:
    if is_one_version(path):
        advice = (
            f"Serve {path.parent}" if path.name.isdigit() else f"Move its files to {path / '1'}"
        )
        raise InputError(
            f"{path} is one SavedModel, not a directory of numbered versions. {advice} instead."
        )
