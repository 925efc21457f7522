"""What each of the server's processes can be asked by another. `Link.call` takes these methods."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, Protocol

from nightgate_serving.config.models import ModelConfig
from nightgate_serving.ipc.messages import (
    Inspection,
    Observation,
    ReplayRequest,
    ReplayResult,
    Route,
    ServableStatus,
)
from nightgate_serving.ipc.report import ModelReport

Role = Literal["worker", "checker"]


class ManagerApi(Protocol):
    """What a worker or the checker can ask of the manager."""

    async def join(self, role: Role, pid: int) -> None: ...

    async def reports(self, name: str | None, *, is_fresh: bool) -> list[ModelReport]:
        """For one model or for all. With `is_fresh`, the workers are first asked what they saw."""

    async def reload(self, models: list[ModelConfig]) -> None:
        """Replaces the whole model config, and returns once it is served."""


class WorkerApi(Protocol):
    """What the manager can ask of a worker."""

    async def stage(self, name: str, path: Path, signatures_in_use: Collection[str]) -> None:
        """Loads and warms a version, ready for a route that names it."""

    async def unstage(self, paths: Collection[Path]) -> None:
        """Drops versions that were staged and will not be served after all."""

    async def route(self, name: str, route: Route | None) -> None:
        """Switches in one step. It loads what was not staged, and unloads what is left out."""

    async def announce(self, statuses: dict[str, list[ServableStatus]], is_ready: bool) -> None: ...

    async def begin(self) -> None:
        """Every model has been tried, so calls need no longer wait."""

    async def collect(self) -> list[Observation]:
        """What the worker has seen since it was last asked."""


class CheckerApi(Protocol):
    """What the manager can ask of the checker."""

    async def inspect(self, path: Path) -> Inspection:
        """Loads a version, and tries it by itself."""

    async def replay(self, request: ReplayRequest, may_use_warmup_rows: bool) -> ReplayResult:
        """Compares a candidate with the incumbent, before a switch."""

    async def watch(self, request: ReplayRequest) -> ReplayResult:
        """Adds fresh rows to the comparison of the live version with its fallback."""

    async def forget(self, folder: Path, but: Collection[Path]) -> None:
        """Unloads one model's versions."""
