"""Tonight's files: which they are, how fresh, and whether they changed."""

import hashlib
import re
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from nightgate_core.buckets import mirror
from nightgate_core.errors import NightgateError
from nightgate_core.files import checksum
from nightgate_training.config.settings import Learning, Settings, seconds_in
from nightgate_training.tables.files import find_files


class InputFiles:
    """The files that a job reads, as they were when it began."""

    def __init__(self, settings: Settings) -> None:
        running, self._settings = settings.running, settings
        self.files = _in_window(find_files(running.data, settings.reading), settings.learning)
        others = running.eval_data
        self.evaluation_files = find_files(others, settings.reading) if others else ()
        mirror.fill([*self.files, *self.evaluation_files])
        self._stamps = {file: _stamp(file) for file in (*self.files, *self.evaluation_files)}

    def require_fresh(self) -> None:
        if limit := self._settings.running.max_data_age:
            newest = max(self.files, key=lambda file: file.stat().st_mtime)
            if (age := time.time() - newest.stat().st_mtime) > seconds_in(limit, "--max-data-age"):
                raise NightgateError(
                    f"The newest file, {newest}, is {age / 3600:,.1f} hours old, and "
                    f"--max-data-age is {limit}. Tonight's data has not arrived."
                )

    def require_unchanged(self) -> None:
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise NightgateError(
                    f"{file} changed while it was being read. Have its writer use another name "
                    "and rename it when done, and then run the job again."
                )

    def data_fingerprint(self) -> str:
        """A digest of the files' content, so that a file which is only copied again is no news."""
        groups = (self.files, self.evaluation_files)
        return digest([[checksum(file).sha256 for file in group] for group in groups])


def job_facts(settings: Settings) -> dict[str, str]:
    """Besides the data, all that decides what a job learns, by the name that a user knows."""
    learning = settings.learning
    values = msgspec.structs.asdict(learning) | msgspec.structs.asdict(settings.reading)
    if file := learning.model_file:
        values["model"] = f"{file.name}:{learning.model.rpartition(':')[2]} {_short_sum(file)}"
    facts = {f"--{k.replace('_', '-')}": msgspec.json.encode(v).decode() for k, v in values.items()}
    return facts | {name: version(name) for name in ("nightgate", "tensorflow", "keras")}


def named_files(settings: Settings) -> dict[str, str]:
    """Checksums for the tasks to compare. Only the chief reads the data, but a task that has a
    different copy shows that it was started wrongly.
    """
    paths = enumerate(map(Path, settings.running.data), 1)
    return {f"the checksum of data file {n}": _short_sum(p) for n, p in paths if p.is_file()}


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:16]


def _short_sum(file: Path) -> str:
    return checksum(file).sha256[:12]


def _in_window(files: Sequence[Path], learning: Learning) -> Sequence[Path]:
    if isinstance(learning.window, int):
        return sorted(files, key=_natural_order)[-learning.window :]
    if learning.window is None or learning.time_column:  # Then the rows' own times decide.
        return files
    times = [file.stat().st_mtime for file in files]
    earliest = max(times) - seconds_in(learning.window, "--window")
    return [file for file, written in zip(files, times, strict=True) if written > earliest]


def _natural_order(file: Path) -> str:
    """Puts day-9 before day-10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), str(file))


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
