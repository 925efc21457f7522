"""The flags of every command that reads a table."""

import argparse
from typing import cast, get_args

from nightgate_core.buckets.paths import parse_location
from nightgate_training.config.read_options import Kind, ReadOptions

DATA_HELP = "CSV, Parquet, Delta, JSON, TFRecord or a workbook: files, directories, globs or URLs"


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    """Each flag is stored under its field's name in `ReadOptions`, and is None unless given."""
    add = parser.add_argument_group("reading the table (rarely needed)").add_argument
    add("--delimiter", metavar="CHAR", help="what separates cells, such as ';' or 'tab'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: '.' or ','")
    add("--date-order", choices=("dmy", "mdy"), help="how to read a date such as 01/02/2024")
    add("--column-names", type=comma_separated, metavar="A,B", help="for files with no header")
    add("--skip-lines", type=int, metavar="N", help="the number of lines above the header")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--missing", action="append", metavar="WORD", help="another spelling of a missing value")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the first table)")
    add(
        "--skip-bad-rows",
        action="store_true",
        default=None,
        help="leave out and count unreadable rows, instead of stopping",
    )


def read_options(arguments: argparse.Namespace) -> ReadOptions:
    given = {name: getattr(arguments, name, None) for name in ReadOptions.__struct_fields__}
    if given["missing"]:
        given["missing"] = tuple(given["missing"])
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="COL", help="leave this column out"
    )
    parser.add_argument(
        "--type",
        action="append",
        default=[],
        type=column_kind,
        metavar="COL=KIND",
        help="read a column as a number, category, date or text",
    )


def add_candidate_arguments(parser: argparse.ArgumentParser) -> None:
    """A SavedModel, and the held-out rows to judge it on."""
    add = parser.add_argument
    add(
        "model",
        type=parse_location,
        metavar="SAVED_MODEL",
        help="the directory with saved_model.pb",
    )
    add(
        "--data",
        nargs="+",
        action="extend",
        required=True,
        help=f"rows that the model was not trained on. {DATA_HELP}",
    )
    add(
        "--label",
        action="append",
        default=[],
        metavar="COL",
        help="the true answer; without it, only gross faults are seen",
    )
    add("--task", choices=("classification", "regression"), help="default: from label and output")
    add(
        "--classes",
        type=comma_separated,
        default=(),
        metavar="A,B",
        help="in the order of the model's outputs; a lone output is B's (default: sorted)",
    )
    add_json_argument(parser)
    add_column_arguments(parser)
    add_read_arguments(parser)


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def column_kind(text: str) -> tuple[str, Kind]:
    name, _, kind = text.rpartition("=")
    if not name or kind not in get_args(Kind):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not COL=number, COL=category, COL=date or COL=text"
        )
    return name, cast(Kind, kind)
