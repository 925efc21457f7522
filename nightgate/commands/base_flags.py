"""What the commands that work on a model's directory share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nightgate_core.buckets.paths import parse_location, require_local
from nightgate_core.errors import InputError

if TYPE_CHECKING:
    from nightgate_core.versions.store import VersionStore


def add_base_arguments(
    parser: argparse.ArgumentParser, *, version: bool = False, reason: bool = True
) -> None:
    parser.add_argument(
        "base", type=parse_location, metavar="BASE", help="the model's directory of versions"
    )
    if version:
        parser.add_argument("version", type=int, metavar="VERSION", help="the version's number")
    if reason:
        parser.add_argument("--reason", metavar="TEXT", help="why; it is recorded with your name")
    parser.add_argument(
        "--state-dir", type=Path, metavar="DIR", help="as given to a server on this machine"
    )
    parser.add_argument("--json", action="store_true", help="print the result for scripts")


def open_model_store(arguments: argparse.Namespace) -> "VersionStore":
    from nightgate_core.versions.locations import open_store

    require_local(arguments.state_dir, "--state-dir")
    store = open_store(arguments.base, arguments.state_dir)
    if not (store.scan().versions or store.refused_exports()):
        raise InputError(
            f"{store.location} has no versions. Give one model's directory, such as models/income."
        )
    return store


def print_change(
    arguments: argparse.Namespace, store: "VersionStore", version: int | None, change: str
) -> int:
    import json

    from nightgate_core.versions.current import CurrentVersions

    live = CurrentVersions(store).live_after()
    if arguments.json:
        print(json.dumps({"version": version, "live_version": live}))
    else:
        print(
            change,
            "No version can be served." if live is None else f"Servers will serve version {live}.",
        )
    return 0
