"""Writes scalars for TensorBoard. `tf.summary` is not used, as it needs TensorBoard installed."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from nightgate_core.data.tfrecord import frame


class Summaries:
    """One run's file of TensorBoard events."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._append(file_version="brain.Event:2")

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._append(step=step, summary={"value": values})

    def _append(self, **fields: object) -> None:
        event = tf.compat.v1.Event(wall_time=time.time(), **fields)
        with self._path.open("ab") as file:
            file.write(frame(event.SerializeToString()))
