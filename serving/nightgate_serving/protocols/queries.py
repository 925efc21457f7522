"""Everything but inference that a worker can be asked, whichever protocol asks."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from nightgate_core.errors import Code, StatusError
from nightgate_serving.config.models import ModelConfig
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.ipc.link import ManagerLink
from nightgate_serving.ipc.report import ModelReport
from nightgate_serving.protocols.shown_report import without_personal_values

_MANAGER_TIMEOUT_SECONDS = 5


@dataclass
class Queries:
    """A protocol's way to the catalog and to the manager. Use it on the event loop only."""

    catalog: Catalog
    manager: ManagerLink
    counters_folder: Path
    is_draining: bool = False

    @property
    def is_ready(self) -> bool:
        return self.catalog.is_ready and self.catalog.has_begun.is_set() and not self.is_draining

    async def reload(self, models: list[ModelConfig]) -> None:
        await self.manager.call("reload", models)

    async def reports(self, name: str | None = None) -> list[ModelReport]:
        """For one model, or for all."""
        try:
            async with asyncio.timeout(_MANAGER_TIMEOUT_SECONDS):
                reports = await self.manager.call("reports", name)
        except TimeoutError as error:
            raise StatusError(Code.UNAVAILABLE, "The manager did not answer in time.") from error
        return list(map(without_personal_values, reports))
