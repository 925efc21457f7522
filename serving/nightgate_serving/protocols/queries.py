"""Everything but inference that a worker can be asked, whichever protocol asks."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from nightgate_core.errors import Code, StatusError
from nightgate_proto import management_pb2, saved_model_pb2
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.ipc.link import ManagerLink
from nightgate_serving.ipc.report import ModelReport

_MANAGER_TIMEOUT_SECONDS = 5


@dataclass
class Queries:
    """Call these on the event loop."""

    catalog: Catalog
    manager: ManagerLink
    counters_folder: Path
    is_draining: bool = False

    @property
    def is_ready(self) -> bool:
        return self.catalog.is_ready and self.catalog.has_begun.is_set() and not self.is_draining

    async def status(self, name: str, version: int | None) -> management_pb2.GetModelStatusResponse:
        return management_pb2.GetModelStatusResponse(
            model_version_status=[
                {
                    "version": entry.version,
                    "state": entry.state,
                    "status": {"error_code": entry.code.name, "error_message": entry.message},
                }
                for entry in self.catalog.status(name, version)
            ]
        )

    async def signatures(
        self, name: str, version: int | None, label: str | None
    ) -> tuple[int, dict[str, saved_model_pb2.SignatureDef]]:
        served = self.catalog.find(name, version, label)
        return served.version, served.servable.model.signature_defs

    async def reports(self, name: str | None = None) -> list[ModelReport]:
        """For one model, or for all."""
        try:
            async with asyncio.timeout(_MANAGER_TIMEOUT_SECONDS):
                return cast(list[ModelReport], await self.manager.call("reports", name))
        except TimeoutError as error:
            raise StatusError(Code.UNAVAILABLE, "The manager did not answer in time.") from error
