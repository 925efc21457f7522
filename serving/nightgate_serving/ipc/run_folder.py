"""A private folder for one run of the server: its socket, counters and snapshots."""

from nightgate_core.scratch import ScratchFolder
from nightgate_serving.ipc.saved_state import unnamed_file


class RunFolder(ScratchFolder):
    """The master makes it, and every process inherits it."""

    def __init__(self, workers: int) -> None:
        super().__init__("nightgate-serve-")
        self.socket = self.path / "s"
        self.snapshots = self.path / "snapshots"
        # A file for each worker and its replacements. With no names, they outlive a tmp cleaner.
        self.counters = [unnamed_file() for _ in range(workers)]
        self.crashes = self.path / "crashes"
