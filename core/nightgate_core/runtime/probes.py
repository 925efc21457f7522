"""Made-up rows that warm a version up and prove that it still gives the published answers."""

from collections.abc import Mapping

import numpy as np

from nightgate_core.data import tfrecord
from nightgate_core.data.rows import take
from nightgate_core.data.tensors import Array, Tensors, as_text, fill_proto, is_float, strings
from nightgate_core.errors import StatusError
from nightgate_core.personal import harmless_number, harmless_values
from nightgate_core.runtime.model import Signature
from nightgate_core.runtime.scoring import signature_inputs
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.manifest import Probes
from nightgate_core.versions.verdict import Finding, finding
from nightgate_proto import inference_pb2 as pb

PROBE_ROWS = 64
MAX_PROBE_GAP = 1e-3  # Leaves room for another processor's rounding.


def draw_rows(columns: Mapping[str, Array], distributions: Mapping[str, Distribution]) -> Tensors:
    """Each cell is drawn by itself from its column's distribution, so no real row is stored.

    Text that may be personal is left empty, and such numbers are rounded.
    """
    random = np.random.default_rng(0)
    rows = {}
    for name, column in columns.items():
        shape, distribution = (PROBE_ROWS, *column.shape[1:]), distributions[name]
        if column.dtype.hasobject:
            kept = harmless_values(name, distribution.categories)
            shares = np.array([distribution.categories[value] for value in kept] or [1.0])
            rows[name] = random.choice(strings(kept or [""]), shape, p=shares / shares.sum())
        else:
            levels = np.linspace(0.05, 0.95, 37)
            values = [harmless_number(name, distribution.quantile(level)) for level in levels]
            rows[name] = random.choice(values, shape).astype(column.dtype)
    return rows


def _takes(signature: Signature, rows: Tensors) -> bool:
    """Another trainer's model may refuse made-up rows. It then gets no probes and no warm-up."""
    try:
        signature.run(signature_inputs(signature, rows))
    except StatusError:
        return False
    return True


def record_probes(signature: Signature, rows: Tensors) -> Probes:
    if not _takes(signature, rows):
        return Probes({}, {})
    outputs = signature.run(signature_inputs(signature, rows))
    again = signature.run(signature_inputs(signature, rows))
    return Probes(
        {name: _listed(column) for name, column in rows.items()},
        {
            name: array.astype(np.float64).tolist()
            for name, array in outputs.items()
            # A random or stateful output has no fixed answer to hold it to.
            if is_float(array.dtype) and array.tobytes() == again[name].tobytes()
        },
    )


def _listed(column: Array) -> list[object]:
    return list(map(as_text, column)) if column.dtype.hasobject else list(column.tolist())


def judge_probes(signature: Signature, probes: Probes) -> Finding:
    rows = {name: _column(cells) for name, cells in probes.inputs.items()}
    outputs = signature.run(signature_inputs(signature, rows)) if rows else {}
    gap = 0.0
    for name, cells in probes.outputs.items():
        expected = np.array(cells, np.float64)
        is_finite = np.isfinite(expected)
        if is_finite.any():
            gaps = np.abs(outputs[name].astype(np.float64) - expected)[is_finite]
            gap = np.maximum(gap, gaps.max() / (np.abs(expected[is_finite]).max() or 1.0))
    return finding(
        "probes",
        sound=gap <= MAX_PROBE_GAP,
        value=gap,
        limit=MAX_PROBE_GAP,
        fault=f"Its probe rows give answers that differ by {gap:.3g} from those it was published "
        f"with (limit {MAX_PROBE_GAP}). Compare this machine's TensorFlow with the trainer's.",
    )


def _column(cells: list[object]) -> Array:
    column = np.array(cells, object)
    if isinstance(cells[0], str):
        return column
    return column.astype(np.int64 if isinstance(column.flat[0], int) else np.float64)


def warmup_file(signature: Signature, rows: Tensors) -> bytes:
    """TensorFlow Serving's warm-up format: one lone row, then all of them."""
    content = b""
    for batch in (take(rows, slice(1)), rows) if _takes(signature, rows) else ():
        log = pb.PredictionLog()
        log.predict_log.request.model_spec.signature_name = signature.name
        for alias, array in signature_inputs(signature, batch).items():
            fill_proto(log.predict_log.request.inputs[alias], array)
        content += tfrecord.frame(log.SerializeToString())
    return content
