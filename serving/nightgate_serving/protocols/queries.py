"""Everything but inference that a worker can be asked, whichever protocol asks."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from nightgate_core.errors import Code, StatusError
from nightgate_serving.config.models import ModelConfig
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.ipc.interfaces import ManagerApi
from nightgate_serving.ipc.link import ManagerLink
from nightgate_serving.ipc.report import ModelReport
from nightgate_serving.protocols.shown_report import without_personal_values

_FRESH_SECONDS = 5
_SCRAPE_SECONDS = 2  # A stopped manager must not cost Prometheus the workers' counters.


@dataclass
class Queries:
    """A protocol's way to the catalog and to the manager. Use it on the event loop only."""

    catalog: Catalog
    manager: ManagerLink
    counter_files: Sequence[int]
    is_draining: bool = False

    @property
    def is_ready(self) -> bool:
        return self.catalog.is_ready and self.catalog.has_begun.is_set() and not self.is_draining

    def check_ready(self) -> None:
        """Raises unless the server is ready, with the reason."""
        if self.is_draining:
            raise StatusError(Code.UNAVAILABLE, "The server is stopping.")
        if not self.is_ready:
            reasons = (
                f" Model {name!r}: {why}" for name, why in self.catalog.unavailable().items()
            )
            message = "No model has a checked version serving yet." + "".join(reasons)
            raise StatusError(Code.UNAVAILABLE, message)

    async def reload(self, models: list[ModelConfig]) -> None:
        await self.manager.call(ManagerApi.reload, models)

    async def reports(self, name: str | None = None, *, is_fresh: bool = True) -> list[ModelReport]:
        """For one model, or for all. A fresh one includes the calls of the last half second."""
        try:
            async with asyncio.timeout(_FRESH_SECONDS if is_fresh else _SCRAPE_SECONDS):
                reports = await self.manager.call(ManagerApi.reports, name, is_fresh=is_fresh)
        except TimeoutError as error:
            raise StatusError(Code.UNAVAILABLE, "The manager did not answer in time.") from error
        return list(map(without_personal_values, reports))
