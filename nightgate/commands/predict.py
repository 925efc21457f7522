"""`nightgate predict`: scores a table into a CSV file."""

import argparse

from nightgate.commands import table_flags
from nightgate.commands.outcome import print_notes, print_written
from nightgate_core.buckets.mirror import origin
from nightgate_core.buckets.paths import parse_location
from nightgate_core.errors import InputError, StatusError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", type=parse_location, metavar="BASE", help="a model's directory, or one SavedModel")
    add("data", nargs="+", metavar="DATA", help=table_flags.DATA_HELP)
    add("--output", "-o", type=parse_location, metavar="OUT.csv", help="default: standard output")
    add(
        "--keep",
        action="append",
        default=[],
        metavar="COL",
        help="copy this column, such as an id, into the output",
    )
    add(
        "--explain",
        action="store_true",
        help="add a baseline and each column's contribution, which add up to the prediction",
    )
    table_flags.add_json_argument(parser)
    table_flags.add_column_arguments(parser)
    table_flags.add_read_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from nightgate.commands.saved_models import find_model, open_model
    from nightgate_core.runtime.explanations import Explainer
    from nightgate_training.scoring.model_inputs import ModelInputs
    from nightgate_training.scoring.predictions import answer_names, reason_names, score_table
    from nightgate_training.tables import open_table
    from nightgate_training.tables.writing import as_csv, csv_header, open_output

    if arguments.json and not arguments.output:
        raise InputError("--json needs --output, or both would go to standard output.")
    path = find_model(arguments.base)
    table = open_table(arguments.data, table_flags.read_options(arguments))
    scorer, rows = open_model(path), 0
    try:
        explainer = Explainer(scorer) if arguments.explain else None
    except StatusError as error:
        raise InputError(error.message) from error
    inputs = ModelInputs(scorer, table, arguments.ignore, dict(arguments.type))
    with open_output(arguments.output, table.files) as output:
        for frame in score_table(scorer, inputs, arguments.keep, explainer):
            output.write((b"" if rows else csv_header(frame.columns)) + as_csv(frame))
            rows += len(frame)
        if not rows:
            answers = answer_names(scorer)
            answers += reason_names(explainer.schema) if explainer else []
            output.write(csv_header([*arguments.keep, *(answers or scorer.signature.outputs)]))
    print_notes([*inputs.notes, f"Scored with {path}."])
    if arguments.output:
        print_written(arguments, rows, table.dropped_rows, model=str(origin(path)))
    return 0
