"""`nightgate unpin`: has servers go back to the newest sound version."""

import argparse

from nightgate.commands.base_flags import add_base_arguments, open_model_store, print_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_base_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from nightgate_core.versions import controls

    store = open_model_store(arguments)
    number = controls.unpin(store, arguments.reason)
    change = "No version was pinned." if number is None else f"Unpinned version {number}."
    return print_change(arguments, store, number, change)
