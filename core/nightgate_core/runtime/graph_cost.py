"""Tells from a graph whether a small request could make it run for long.

Most graphs do an amount of work that the shapes of their inputs fix. Some loop, or build a tensor
whose size is one of the caller's numbers. The server never runs those on its event loop.
"""

from collections.abc import Iterable

from nightgate_proto import saved_model_pb2 as pb

# Their work depends on values, whatever they are fed.
_UNBOUNDED_OPS = {
    *("While", "StatelessWhile", "LoopCond", "For", "If", "StatelessIf", "Case", "StatelessCase"),
    *("ReduceDataset", "IteratorGetNext", "IteratorGetNextSync", "DatasetToSingleElement"),
    *("DecodeImage", "DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeGif", "DecodeWebP"),
    *("DecodeCompressed", "ReadFile", "XlaWhile", "XlaCallModule"),
}
_ASSERTION = "AssertGuard"  # TensorFlow's name for the `If` around an assertion.
# For each op, the inputs whose values set the size of its result.
_SIZE_INPUTS = {
    **dict.fromkeys(("Fill", "Empty", "RandomUniform", "RandomStandardNormal"), (0,)),
    **dict.fromkeys(("RandomUniformInt", "TruncatedNormal", "StatelessRandomUniformV2"), (0,)),
    **dict.fromkeys(("Tile", "BroadcastTo", "OneHot", "Pad", "PadV2", "Multinomial"), (1,)),
    **dict.fromkeys(("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"), (1,)),
    **dict.fromkeys(("ResizeArea", "Bincount", "DenseBincount", "SparseToDense"), (1,)),
    **dict.fromkeys(("ScatterNd", "UnsortedSegmentSum", "UnsortedSegmentMax", "LinSpace"), (2,)),
    **dict.fromkeys(("Range", "RaggedRange"), (0, 1, 2)),
    "StatelessRandomNormalV2": (0,),
}
# Their results say nothing about the values that a caller sent.
_SHAPE_OPS = frozenset(("Const", "Shape", "ShapeN", "Size", "Rank", "ReadVariableOp"))


def has_steady_cost(graph: pb.GraphDef) -> bool:
    bodies = (graph.node, *(function.node_def for function in graph.library.function))
    return all(map(_is_steady, bodies))


def _is_steady(nodes: Iterable[pb.NodeDef]) -> bool:
    """Follows each size back to where it came from. A function's argument may be anything."""
    by_name = {node.name: node for node in nodes}
    sources: list[str] = []
    for node in by_name.values():
        if node.op in _UNBOUNDED_OPS and _ASSERTION not in node.name:
            return False
        sources += [node.input[at] for at in _SIZE_INPUTS.get(node.op, ()) if at < len(node.input)]
    seen = set()
    while sources:
        if (name := sources.pop().partition(":")[0]) in seen or name.startswith("^"):
            continue
        seen.add(name)
        if name not in by_name or by_name[name].op.startswith("Placeholder"):
            return False
        if by_name[name].op not in _SHAPE_OPS:
            sources += by_name[name].input
    return True
