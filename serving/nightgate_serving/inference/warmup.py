"""Reads the requests that a version carries for warming itself up."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import Tensors
from nightgate_core.data.tfrecord import read_records
from nightgate_core.errors import InputError, StatusError, invalid
from nightgate_core.runtime.model import Model, Signature
from nightgate_core.versions.manifest import WARMUP_FILE
from nightgate_proto import inference_pb2 as pb
from nightgate_serving.inference import requests

MAX_RECORDS = 1000


def read_warmup(version: Path, model: Model) -> list[tuple[Signature, Tensors]]:
    if not (path := version / WARMUP_FILE).exists():
        return []
    try:
        with path.open("rb") as stream:
            records = list(itertools.islice(read_records(stream, WARMUP_FILE), MAX_RECORDS + 1))
        if len(records) > MAX_RECORDS:
            raise invalid(f"It has more than {MAX_RECORDS} records.")
        logs = map(pb.PredictionLog.FromString, records)
        return [call for log in logs for call in _calls(log, model)]
    except InputError as error:
        raise invalid(str(error)) from error
    except (StatusError, DecodeError) as error:
        raise invalid(f"{WARMUP_FILE}: {error}") from error


def _calls(log: pb.PredictionLog, model: Model) -> Iterator[tuple[Signature, Tensors]]:
    if not (kind := log.WhichOneof("log_type")):
        raise invalid("A record holds no predict, classify, regress or multi-inference request.")
    request = getattr(log, kind).request
    if kind == "predict_log":
        signature = model.signature(request.model_spec.signature_name or DEFAULT_SIGNATURE)
        inputs = signature.defaults | requests.predict_inputs(request, signature, sys.maxsize)
        if missing := signature.inputs.keys() - inputs.keys():
            raise invalid(f"A request lacks input {min(missing)!r}.")
        yield signature, inputs
        return
    tasks = request.tasks if kind == "multi_inference_log" else [request]
    methods: list[requests.Method] = ["classify" if kind == "classify_log" else "regress"]
    if kind == "multi_inference_log":
        methods = requests.task_methods(tasks)
    for task, method in zip(tasks, methods, strict=True):
        name = task.model_spec.signature_name or DEFAULT_SIGNATURE
        signature = requests.example_signature(model, name, method)
        yield signature, requests.example_inputs(request.input, sys.maxsize)
