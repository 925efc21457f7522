"""`nightgate pin`: has servers serve one version until further notice."""

import argparse

from nightgate.commands.base_flags import add_base_arguments, open_model_store, print_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_base_arguments(parser, version=True)


def run(arguments: argparse.Namespace) -> int:
    from nightgate_core.versions import controls

    store = open_model_store(arguments)
    controls.pin(store, arguments.version, arguments.reason)
    return print_change(arguments, store, arguments.version, f"Pinned version {arguments.version}.")
