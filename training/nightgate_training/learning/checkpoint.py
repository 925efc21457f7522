"""Saves a run's whole state in one file, so that a killed run can resume."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.files import write_atomically
from nightgate_training.planning.schedule import Course


@dataclass(frozen=True)
class Checkpoint:
    """A run's progress, its weights and optimizer state, and the best weights so far."""

    course: Course
    state: Array
    best_weights: Array

    def save(self, path: Path, fingerprint: str) -> None:
        content = io.BytesIO()
        header = np.frombuffer(msgspec.msgpack.encode((fingerprint, self.course)), np.uint8)
        np.savez(content, header=header, state=self.state, best_weights=self.best_weights)
        write_atomically(path, content.getvalue())


def load_checkpoint(path: Path, fingerprint: str) -> tuple[Checkpoint | None, str]:
    """The checkpoint if this very job wrote it, and a sentence about what was found."""
    try:
        with np.load(path) as saved:
            header = saved["header"].tobytes()
            written_for, course = msgspec.msgpack.decode(header, type=tuple[str, Course])
            if written_for != fingerprint:
                return None, "The checkpoint is for other data or settings, so it is not used."
            found = Checkpoint(course, saved["state"], saved["best_weights"])
    except FileNotFoundError:
        return None, ""
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.DecodeError):
        return None, "The checkpoint is damaged, so it is not used."
    return found, f"Resuming from the checkpoint at step {course.step:,}."
