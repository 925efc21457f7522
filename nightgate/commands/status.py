"""`nightgate status`: shows which version is live, and the verdict on each."""

import argparse
import time
from typing import TYPE_CHECKING

from nightgate.commands.base_flags import add_base_arguments, open_model_store
from nightgate_core.printable import printable

if TYPE_CHECKING:
    from nightgate_core.versions.history import History

_LISTED_VERSIONS = 10
_LISTED_CLASSES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_base_arguments(parser, reason=False)
    parser.add_argument(
        "--all", action="store_true", help=f"list more than the latest {_LISTED_VERSIONS}"
    )


def run(arguments: argparse.Namespace) -> int:
    import msgspec

    from nightgate_core.versions.current import CurrentVersions
    from nightgate_core.versions.history import read_history

    current = CurrentVersions(open_model_store(arguments))
    history = read_history(current, None if arguments.all else _LISTED_VERSIONS)
    if arguments.json:
        print(msgspec.json.encode(history).decode())
    else:
        print(*map(printable, _lines(history)), sep="\n")
    return 0


def _lines(history: "History") -> list[str]:
    from nightgate_core.versions.history import headline

    newest = next(((entry.version, entry.verdict) for entry in history.versions), None)
    summary = headline(history.live_version, history.pinned_version, newest)
    lines = [summary]
    if history.last_run and history.last_run.remark:
        lines.append(history.last_run.remark)
    for server in history.servers:
        if server.live != history.live_version and not server.checking:
            serves = "nothing" if server.live is None else f"version {server.live}"
            lines.append(f"The server {server.server} serves {serves}.")
    lines.append("")
    width = max((len(str(entry.version)) for entry in history.versions), default=0)
    for entry in history.versions:
        mark = "live" if entry.version == history.live_version else ""
        moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.created))
        metrics = [
            f"{name} {value:.4g}" for name, value in entry.metrics.items() if value is not None
        ]
        verdict = entry.verdict.replace("_", " ")
        line = f"{mark:4} {entry.version:>{width}}  {moment}  {verdict:11} {', '.join(metrics[:2])}"
        lines.append(line.rstrip())
        if entry.verdict != "passed":
            lines.append(f"{'':{width + 7}}{entry.reason}")
    if history.older_versions:
        lines.append(f"{history.older_versions} older ones are listed with --all.")
    for entry in history.versions:
        if entry.version == history.live_version and entry.classes:
            names = ", ".join(map(repr, entry.classes[:_LISTED_CLASSES]))
            rest = ", and more that --json lists" if entry.classes[_LISTED_CLASSES:] else ""
            lines += ["", f"Version {entry.version} gives probabilities for {names}{rest}."]
    return lines
