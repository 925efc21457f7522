"""`nightgate rollback`."""

import argparse

from nightgate.commands.base_flags import add_base_arguments, open_store, print_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_base_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from nightgate_core.versions import controls

    store = open_store(arguments)
    number = controls.roll_back(store, arguments.reason)
    return print_change(arguments, store, number, f"Rolled back version {number}.")
