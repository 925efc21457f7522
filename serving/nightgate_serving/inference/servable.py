"""One loaded version."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from time import monotonic

from nightgate_core.data.rows import row_count
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import Tensors
from nightgate_core.runtime.model import Model, RuntimeOptions
from nightgate_core.versions.manifest import read_manifest
from nightgate_serving.config.settings import Settings
from nightgate_serving.config.upstream_files import read_batching
from nightgate_serving.inference.endpoint import Endpoint
from nightgate_serving.inference.warmup import read_warmup

PER_MODEL_BATCHING_FILE = "batching_params.pbtxt"


class Servable:
    def __init__(self, path: Path, settings: Settings) -> None:
        options = RuntimeOptions(
            settings.tags,
            settings.intra_op_threads,
            settings.inter_op_threads,
            settings.gpu_memory_fraction,
        )
        self.path = path
        self.manifest = read_manifest(path)
        self.is_native = bool(self.manifest and self.manifest.native)
        self.model = Model(path, options)
        self.warmup_seconds, self.warmup_records = 0.0, 0
        self._iterations = settings.warmup_iterations
        self._endpoints: dict[str, Endpoint] = {}
        self._batching = settings.batching
        if self._batching.per_model and (own := path / PER_MODEL_BATCHING_FILE).exists():
            self._batching = dataclasses.replace(read_batching(own), enabled=self._batching.enabled)

    def endpoint(self, name: str) -> Endpoint:
        if name not in self._endpoints:
            self._endpoints[name] = Endpoint(self.model, name, self.manifest, self._batching)
        return self._endpoints[name]

    def warm_up(self, signatures_in_use: Collection[str]) -> list[tuple[str, Tensors]]:
        """Returns the warm-up requests, each as a signature's name and its inputs."""
        started = monotonic()
        calls = read_warmup(self.path, self.model) if self._iterations else []
        for signature, inputs in calls * self._iterations:
            endpoint = self.endpoint(signature.name)
            feed = endpoint.feed(inputs)
            endpoint.run(feed, row_count(feed))
        cold = {DEFAULT_SIGNATURE, *signatures_in_use} - {signature.name for signature, _ in calls}
        for name in cold & self.model.signatures.keys():
            self.endpoint(name).prepare()
        self.warmup_seconds, self.warmup_records = monotonic() - started, len(calls)
        return [(signature.name, inputs) for signature, inputs in calls]
