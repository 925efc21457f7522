"""`nightgate check`: runs the gate on any SavedModel, and changes nothing."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nightgate.commands.outcome import print_check
from nightgate.commands.table_flags import add_candidate_arguments
from nightgate_core.buckets.mirror import origin
from nightgate_core.buckets.paths import parse_location
from nightgate_core.versions.limits import read_limits
from nightgate_core.versions.verdict import Finding

if TYPE_CHECKING:
    from nightgate_core.runtime.adapter import ModelAdapter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_candidate_arguments(parser)
    parser.add_argument(
        "--against",
        type=parse_location,
        metavar="OTHER",
        help="a SavedModel, or a model's directory, that it must match",
    )


def run(arguments: argparse.Namespace) -> int:
    from nightgate.commands import saved_models
    from nightgate_core.publishing.assessment import Reference, assess
    from nightgate_core.runtime.adapter import ModelAdapter

    path = saved_models.find_model(arguments.model)
    other = saved_models.find_model(arguments.against) if arguments.against else None
    incumbent = saved_models.open_model(other) if other else None
    candidate = saved_models.open_candidate(path)
    if not isinstance(candidate, ModelAdapter):
        return print_check(candidate, as_json=arguments.json)
    evidence = saved_models.held_out_evidence(candidate, arguments)
    references = [Reference(str(origin(other)), other)] if other else []
    result = assess(path, evidence, references, read_limits(origin(other or path).resolve().parent))
    if incumbent:
        result.findings.extend(_judge_interface(incumbent, candidate))
    return print_check(result.verdict, result.metrics, as_json=arguments.json)


def _judge_interface(incumbent: "ModelAdapter", candidate: "ModelAdapter") -> Iterator[Finding]:
    from nightgate_core.gate.interface import Callers, breaking_changes

    if changes := list(breaking_changes(incumbent.interface(), candidate.interface(), Callers())):
        message = f"Its signature would break today's callers: {'; '.join(changes)}."
        yield Finding("signature", "refused", message)
