"""`nightgate promote`: overrides a refusal, a hold or a rollback."""

import argparse

from nightgate.commands.base_flags import add_base_arguments, open_model_store, print_change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_base_arguments(parser, version=True)


def run(arguments: argparse.Namespace) -> int:
    from nightgate_core.versions import controls

    store = open_model_store(arguments)
    number = controls.promote(store, arguments.version, arguments.reason)
    change = f"Promoted version {number}."
    if number != arguments.version:
        change = f"Promoted export {arguments.version}, and published it as version {number}."
    return print_change(arguments, store, number, change)
