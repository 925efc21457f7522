"""`nightgate evaluate`: scores a version on labelled rows."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from nightgate.commands import table_flags
from nightgate.commands.figures import change_text, metric_cells, number, print_table, score_cells
from nightgate.commands.outcome import print_notes
from nightgate_core.buckets.mirror import origin
from nightgate_core.buckets.paths import Location, parse_location
from nightgate_core.errors import InputError

if TYPE_CHECKING:
    from nightgate_training.scoring.evaluation import Evaluation, Segment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "base",
        type=parse_location,
        metavar="BASE",
        help="a model's directory, or one version in it",
    )
    add("data", nargs="+", metavar="DATA", help=table_flags.DATA_HELP)
    add("--by", action="append", default=[], metavar="COL", help="also score each of its segments")
    add(
        "--threshold", type=float, metavar="P", help="give precision and recall at this probability"
    )
    add("--positive", metavar="CLASS", help="the class that the threshold is for (default: second)")
    add("--against", type=int, metavar="VERSION", help="compare with it on the same rows")
    add("--label", action="append", default=[], metavar="COL", help="default: as in training")
    table_flags.add_json_argument(parser)
    table_flags.add_read_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from nightgate.commands.saved_models import find_model, open_model
    from nightgate_training.scoring.evaluation import Question, evaluate
    from nightgate_training.tables import open_table

    path, against = find_model(arguments.base), arguments.against
    other = None if against is None else open_model(_version(arguments.base, path, against))
    table = open_table(arguments.data, table_flags.read_options(arguments))
    question = Question(arguments.label, arguments.by, arguments.threshold, arguments.positive)
    found = evaluate(open_model(path), other, table, question)
    print_notes(found.notes)
    if arguments.json:
        facts = {"model": str(origin(path)), "against_version": against}
        print(msgspec.json.encode(facts | msgspec.to_builtins(found)).decode())
    else:
        _print(found, origin(path), f"version {against}")
    return 0


def _version(base: Location, evaluated: Path, wanted: int) -> Path:
    from nightgate_core.versions.locations import open_store

    store = open_store(base.absolute().parent if base == origin(evaluated) else base)
    if wanted not in (known := sorted((*store.scan().versions, *store.refused_exports()))):
        names = ", ".join(map(str, known[-20:])) or "none"
        raise InputError(f"{store.location} has no version {wanted}. It has: {names}.")
    return store.locate(wanted)


def _print(found: "Evaluation", path: Location, other: str) -> None:
    def cells(segment: "Segment") -> dict[str, str]:
        change = {f"against {other}": change_text(a.difference)} if (a := segment.against) else {}
        return score_cells(segment) | change

    print(f"{path} on {found.rows:,} labelled rows. Each ± is a 95% margin of error.")
    if threshold := found.threshold:
        print(f"A row is flagged as {threshold.positive!r} from {threshold.probability:g} up.")
    overall = [{"": "this version"} | cells(found)]
    if found.against:
        overall.append({"": other} | metric_cells(found.against.metrics))
    print_table(overall)
    for column, segments in found.slices.items():
        print_table([{f"by {column}": value} | cells(each) for value, each in segments.items()])
    print_table(
        [
            {"calibration: predicted": number(b.predicted), "observed": number(b.observed)}
            | {"rows": f"{b.rows:,}"}
            for b in found.calibration
        ]
    )
