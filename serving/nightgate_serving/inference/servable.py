"""Loads and warms up one version, with the server's settings."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from time import monotonic

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import Tensors
from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.runtime.endpoint import BatchSizes
from nightgate_core.runtime.model import RuntimeOptions
from nightgate_serving.config.settings import Settings
from nightgate_serving.config.upstream_files import read_batching
from nightgate_serving.inference.warmup import read_warmup

PER_MODEL_BATCHING_FILE = "batching_params.pbtxt"


class Servable:
    """A loaded version, as a worker or the checker holds it."""

    def __init__(self, path: Path, settings: Settings) -> None:
        options = RuntimeOptions(
            settings.tags,
            settings.intra_op_threads,
            settings.inter_op_threads,
            settings.gpu_memory_fraction,
            settings.op_libraries,
        )
        batching = settings.batching
        if batching.per_model and (own := path / PER_MODEL_BATCHING_FILE).exists():
            batching = dataclasses.replace(read_batching(own), enabled=batching.enabled)
        sizes = BatchSizes(batching.enabled, batching.max_rows, batching.allowed_sizes)
        self.adapter = open_adapter(path, options, sizes)
        self.path, self.manifest, self.model = path, self.adapter.manifest, self.adapter.model
        self.warmup_seconds, self.warmup_records = 0.0, 0
        self._iterations = settings.warmup_iterations

    def warm_up(self, signatures_in_use: Collection[str]) -> list[tuple[str, Tensors]]:
        """Returns the warm-up requests, each as a signature's name and its inputs."""
        started = monotonic()
        calls = read_warmup(self.path, self.model) if self._iterations else []
        for signature, inputs in calls * self._iterations:
            endpoint = self.adapter.endpoint(signature.name)
            endpoint.run(endpoint.encode(inputs))
        cold = {DEFAULT_SIGNATURE, *signatures_in_use} - {signature.name for signature, _ in calls}
        for name in cold & self.model.signatures.keys():
            self.adapter.endpoint(name).prepare()
        self.warmup_seconds, self.warmup_records = monotonic() - started, len(calls)
        return [(signature.name, inputs) for signature, inputs in calls]
