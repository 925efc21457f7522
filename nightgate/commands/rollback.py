"""`nightgate rollback`: takes a version out of service."""

import argparse

from nightgate.commands.base_flags import add_base_arguments, open_model_store, print_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_base_arguments(parser)
    parser.add_argument(
        "version", type=int, nargs="?", metavar="VERSION", help="default: the live version"
    )


def run(arguments: argparse.Namespace) -> int:
    from nightgate_core.versions import controls

    store = open_model_store(arguments)
    number = controls.roll_back(store, arguments.version, arguments.reason)
    return print_change(arguments, store, number, f"Rolled back version {number}.")
