"""Private copies of one model's versions.

Every process loads the very bytes that were checked, even if the original is overwritten, its link
is swapped or its mount is lost.
"""

import asyncio
import contextlib
import os
import shutil
import uuid
from collections.abc import Collection
from pathlib import Path

from nightgate_core.errors import Code, StatusError
from nightgate_core.versions.store import Snapshot, VersionStore
from nightgate_serving.ipc.run_folder import RunFolder
from nightgate_serving.manager.poller import ask


class Snapshots:
    """Copies versions from the store into `folder`, which is in the server's run folder."""

    def __init__(self, store: VersionStore, run_folder: RunFolder, folder: Path) -> None:
        self.folder, self._store, self._run_folder = folder, store, run_folder
        self._restoring = asyncio.Lock()

    async def take(self, number: int) -> Snapshot:
        destination = self.folder / uuid.uuid4().hex
        self._run_folder.restore()
        return await ask(self._store, number, lambda: self._store.fetch(number, destination))

    async def restore(self, snapshot: Snapshot) -> None:
        """Copies a version again if any of its files is lost, as to a tmp cleaner."""
        if not _lost_files(snapshot):
            return
        async with self._restoring:
            if not (lost := _lost_files(snapshot)):
                return
            number = snapshot.stored.number
            fresh = await self.take(number)
            try:
                if fresh.stored.digest != snapshot.stored.digest:
                    raise StatusError(
                        Code.DATA_LOSS, f"The files of version {number} have changed."
                    )
                for name in lost:
                    (snapshot.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (fresh.path / name).replace(snapshot.path / name)
            finally:
                await remove([fresh.path])

    def all_but(self, kept: Collection[Path]) -> list[Path]:
        """This includes half-made copies, so call it only while none is being taken."""
        if self._restoring.locked():
            return []
        with contextlib.suppress(OSError):
            return [path for path in self.folder.iterdir() if path not in kept]
        return []


def _lost_files(snapshot: Snapshot) -> list[str]:
    folder = snapshot.path
    return [name for name in snapshot.stored.stamp if not os.access(f"{folder}/{name}", os.F_OK)]


async def remove(folders: Collection[Path]) -> None:
    for folder in folders:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
