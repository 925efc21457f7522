"""Finds the changes of signature that would break today's callers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from nightgate_core.data.saved_model import TensorSpec
from nightgate_core.data.tensors import type_name

T = TypeVar("T")


@dataclass(frozen=True)
class Interface:
    """What callers can rely on in one signature of a version."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    optional_inputs: frozenset[str] = frozenset()
    ignores_extra_inputs: bool = False
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Callers:
    """How today's callers spell their requests, which decides what a change would break."""

    use_names: bool = True  # Over HTTP, a lone input and a lone output need none.
    extra_fields: frozenset[str] = frozenset()  # Sent by all of them, though not yet used.


def breaking_changes(old: Interface, new: Interface | None, callers: Callers) -> Iterator[str]:
    if new is None:
        yield "it is gone"
        return
    inputs, outputs = new.inputs, new.outputs
    if not callers.use_names:
        inputs, outputs = renamed(inputs, old.inputs), renamed(outputs, old.outputs)
    for name in sorted(inputs.keys() - old.inputs.keys()):
        if name not in callers.extra_fields | new.optional_inputs:
            yield f"input {name!r} is new"
    if not new.ignores_extra_inputs:
        yield from (f"input {name!r} is gone" for name in old.inputs if name not in inputs)
    yield from (f"output {name!r} is gone" for name in old.outputs if name not in outputs)
    if len(old.outputs) == 1 < len(outputs):
        yield "it has several outputs, which changes the form of HTTP answers"
    for kind, before, after in (("input", old.inputs, inputs), ("output", old.outputs, outputs)):
        for name in sorted(before.keys() & after.keys()):
            was, now = before[name], after[name]
            # Declared input shapes are never enforced, so only a replay can judge those.
            if was.dtype != now.dtype or (kind == "output" and _shapes_differ(was, now)):
                yield f"{kind} {name!r} was {_spelled(was)} and is {_spelled(now)}"
    if old.classes and new.classes and old.classes != new.classes[: len(old.classes)]:
        yield f"its classes were {list(old.classes)} and are {list(new.classes)}"


def renamed(named: Mapping[str, T], like: Mapping[str, object]) -> dict[str, T]:
    """A lone entry takes the name of the lone entry of `like`."""
    if len(named) == len(like) == 1:
        return dict(zip(like, named.values(), strict=True))
    return dict(named)


def _shapes_differ(was: TensorSpec, now: TensorSpec) -> bool:
    if was.shape is None or now.shape is None:
        return False
    sizes = zip(was.shape[1:], now.shape[1:], strict=False)
    return len(was.shape) != len(now.shape) or any(a != b and min(a, b) >= 0 for a, b in sizes)


def _spelled(spec: TensorSpec) -> str:
    return type_name(spec.dtype) + ("" if spec.shape is None else f" {list(spec.shape)}")
