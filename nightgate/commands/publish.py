"""`nightgate publish`: gates another trainer's SavedModel, and publishes a copy of it."""

import argparse
import shutil

from nightgate.commands.outcome import print_check, print_outcome
from nightgate.commands.table_flags import add_candidate_arguments
from nightgate_core.buckets.mirror import origin
from nightgate_core.buckets.paths import parse_location
from nightgate_core.errors import InputError
from nightgate_core.files import files_under


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_candidate_arguments(parser)
    parser.add_argument(
        "base",
        type=parse_location,
        metavar="BASE",
        help="the model's directory of numbered versions",
    )


def run(arguments: argparse.Namespace) -> int:
    from nightgate.commands import saved_models
    from nightgate_core.data.schema import GRAPH_FILE
    from nightgate_core.publishing.publish import publish
    from nightgate_core.runtime.adapter import ModelAdapter
    from nightgate_core.runtime.kind import is_table_export
    from nightgate_core.versions.locations import holds_any, open_store

    path, base = saved_models.find_model(arguments.model), arguments.base
    store = open_store(base)
    if f"{base.resolve()}/".startswith(f"{origin(path).resolve()}/") or holds_any(
        base, [GRAPH_FILE]
    ):
        raise InputError(f"{base} is part of a SavedModel. BASE is a directory of versions.")
    candidate = saved_models.open_candidate(path)
    if not isinstance(candidate, ModelAdapter):
        return print_check(candidate, as_json=arguments.json, published=False)
    evidence = saved_models.held_out_evidence(candidate, arguments)
    earlier = candidate.manifest
    with store.reserve() as attempt:
        # Contents only: a private temporary directory's modes would lock the server out.
        for name, file in files_under(path).items():
            (attempt.export / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, attempt.export / name)
        outcome = publish(
            attempt,
            evidence,
            native=is_table_export(earlier),
            training=earlier.training if earlier else {},
        )
    return print_outcome(outcome, as_json=arguments.json)
