"""`nightgate train`: trains on a table, gates the export and publishes it."""

import argparse
import functools
import signal
import sys
from pathlib import Path
from typing import Any

import msgspec.inspect

from nightgate.commands.outcome import print_outcome
from nightgate.commands.table_flags import (
    DATA_HELP,
    add_column_arguments,
    add_read_arguments,
    comma_separated,
)
from nightgate_training.config.settings import (
    COMMA_LISTS,
    KEYS,
    Learning,
    Running,
    flag_name,
    load_settings,
)

# TensorFlow's own examples spell these flags with underscores, so both spellings work.
_CLASSIC_FLAGS = ("job_name", "task_index", "worker_hosts", "ps_hosts", "chief_host")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA... --label COL --export BASE [options]"
    parser.add_argument("data", nargs="*", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="a TOML file with a key for any flag"
    )
    add_column_arguments(parser)
    section = functools.cache(parser.add_argument_group)
    for struct in msgspec.inspect.multi_type_info([Learning, Running]):
        assert isinstance(struct, msgspec.inspect.StructType)
        for field in struct.fields:
            if isinstance(flag := field.type, msgspec.inspect.Metadata) and flag.extra:
                names = [f"--{field.name}"] if field.name in _CLASSIC_FLAGS else []
                section(flag.extra["section"]).add_argument(
                    *names, flag_name(field.name), **_flag_options(field, flag)
                )
    add_read_arguments(parser)


def _flag_options(field: msgspec.inspect.Field, flag: msgspec.inspect.Metadata) -> dict[str, Any]:
    """How argparse reads the flag. `load_settings` then checks its value, as it does a key's."""
    assert flag.extra and flag.extra_json_schema
    purpose, kind = flag.extra_json_schema["description"], flag.type
    if isinstance(kind, msgspec.inspect.UnionType):  # The widest type comes last, before None.
        kind = kind.types[-2]
    if isinstance(kind, msgspec.inspect.BoolType):
        return {"action": "store_true", "help": purpose}
    if not field.required and field.default not in (None, ()):
        default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        purpose += f" (default: {str(default).removesuffix('.0')})"
    options = {"help": purpose, "metavar": flag.extra["placeholder"] or None}
    if isinstance(kind, msgspec.inspect.LiteralType):
        return options | {"choices": kind.values}
    if field.name in COMMA_LISTS:
        return options | {"type": comma_separated}
    if isinstance(kind, msgspec.inspect.VarTupleType):
        return options | {"action": "append"}
    numbers: dict[type, type] = {msgspec.inspect.FloatType: float, msgspec.inspect.IntType: int}
    return options | {"type": numbers.get(type(kind), str)}


def run(arguments: argparse.Namespace) -> int:
    given = {key: getattr(arguments, key) for key in KEYS}
    flags = {k: v for k, v in given.items() if v is not None and v is not False and v != []}
    if "type" in flags:
        flags["type"] = dict(flags["type"])
    settings = load_settings(flags, arguments.config)

    from nightgate_training.job.run import run_job

    # Unwinding stops the task processes and removes what was staged.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    result = run_job(settings)
    if result is None:  # Only the chief of a cluster has a result.
        return 0
    if result.skipped and not settings.running.json:
        print("Skipped: the data and settings are as they were last time. --force trains anyway.")
    return print_outcome(result, as_json=settings.running.json)
