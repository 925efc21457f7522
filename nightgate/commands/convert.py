"""`nightgate convert`: writes a table as a TFRecord file of `tf.Example`s."""

import argparse
from typing import Any

from nightgate.commands import table_flags
from nightgate.commands.outcome import print_notes, print_written
from nightgate_core.buckets.paths import parse_location
from nightgate_core.errors import InputError

_FLOAT32_EXACT = 2**24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help=table_flags.DATA_HELP)
    add(
        "--output",
        "-o",
        type=parse_location,
        required=True,
        metavar="OUT.tfrecord",
        help="or .tfrecord.gz",
    )
    add(
        "--int64",
        action="append",
        default=[],
        metavar="COL",
        help="write this column as int64, not float",
    )
    table_flags.add_json_argument(parser)
    table_flags.add_column_arguments(parser)
    table_flags.add_read_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    from nightgate_core.data.examples import encode_examples
    from nightgate_core.data.rows import row_count
    from nightgate_core.data.tensors import Tensors
    from nightgate_core.data.tfrecord import frame
    from nightgate_training.prefetch import ahead
    from nightgate_training.tables import open_table
    from nightgate_training.tables.arrays import to_array
    from nightgate_training.tables.writing import open_output

    table = open_table(arguments.data, table_flags.read_options(arguments))
    integers = set(map(table.require, arguments.int64))
    kinds = dict([*arguments.type, *((name, "number") for name in integers)])
    inference = table.infer(
        ignore=arguments.ignore, overrides=kinds, keep_all=True, digits_may_be_dates=False
    )
    if not inference.columns:
        raise InputError("--ignore leaves no column to write.")
    features = {
        c.name: "bytes" if c.kind != "number" else "int64" if c.name in integers else "float"
        for c in inference.columns
    }
    batches, rows, rounded = table.batches(inference.columns), 0, set()

    def arrays(batch: Any) -> Tensors:
        return {cells.name: to_array(cells, np.float64) for cells in batch}

    def encoded(columns: Tensors) -> tuple[Tensors, bytes]:
        return columns, frame(*encode_examples(columns, integers))

    with open_output(arguments.output, table.files) as output, ThreadPoolExecutor(2) as threads:
        for columns, records in ahead(map(encoded, ahead(map(arrays, batches), threads)), threads):
            output.write(records)
            rows += row_count(columns) or 0
            for name in (name for name, kind in features.items() if kind == "float"):
                large = columns[name][np.abs(columns[name]) > _FLOAT32_EXACT]
                if (large == np.rint(large)).all() and (large.astype(np.float32) != large).any():
                    rounded.add(name)
    print_notes([*inference.notes, *table.notes])
    print_notes(
        f"Float features round the large whole numbers in {name!r}. --int64 keeps them exact."
        for name in sorted(rounded)
    )
    print_notes([f"Features: {', '.join(f'{name!r} {kind}' for name, kind in features.items())}"])
    print_written(arguments, rows, table.dropped_rows, features=features)
    return 0
