"""Shows what the gate decided, and what a command wrote."""

import argparse
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from nightgate_core.errors import EXIT_REFUSED
from nightgate_core.versions.verdict import Verdict

if TYPE_CHECKING:
    from nightgate_core.publishing.publish import Outcome


def print_outcome(outcome: "Outcome", *, as_json: bool) -> int:
    """Returns the exit code."""
    from nightgate_core.versions.directory import PRIVATE_FOLDER

    if as_json:
        print(msgspec.json.encode(outcome).decode())
    elif outcome.published:
        print(f"Published version {outcome.version} at {outcome.path}")
        print_verdict(outcome.verdict, outcome.metrics, outcome.notes)
    else:
        base = next(p.parent for p in Path(outcome.path).parents if p.name == PRIVATE_FOLDER)
        print(f"Refused version {outcome.version}. What is served has not changed.")
        print_verdict(outcome.verdict, outcome.metrics, outcome.notes)
        print(f"The export is kept at {outcome.path}")
        print(f"To serve it anyway: nightgate promote {shlex.quote(str(base))} {outcome.version}")
    return 0 if outcome.published else EXIT_REFUSED


def print_verdict(
    verdict: Verdict, metrics: Mapping[str, float | None], notes: Iterable[str]
) -> None:
    if known := [f"{name} {value:.5g}" for name, value in metrics.items() if value is not None]:
        print(f"Held-out metrics: {', '.join(known)}")
    print(f"Gate: {verdict.status}." + (f" {verdict.reason}" if verdict.status == "passed" else ""))
    width = max((len(finding.check) for finding in verdict.findings), default=0)
    for finding in verdict.findings:
        figures = ""
        if finding.value is not None and finding.limit is not None:
            figures = f"{finding.value:.4g} (limit {finding.limit:.4g})"
        print(f"  {finding.status:<10}  {finding.check:<{width}}  {figures}".rstrip())
        if finding.message:
            print(f"      {finding.message}")
    for note in notes:
        print(f"Note: {note}")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def print_check(
    verdict: Verdict, metrics: Mapping[str, float] = {}, *, as_json: bool, **facts: object
) -> int:
    """Returns the exit code. `facts` are further keys of the JSON."""
    if as_json:
        print(msgspec.json.encode(facts | {"verdict": verdict, "metrics": metrics}).decode())
    else:
        print_verdict(verdict, metrics, ())
    return EXIT_REFUSED if verdict.refused else 0


def print_written(arguments: argparse.Namespace, rows: int, dropped: int, **facts: object) -> None:
    if arguments.json:
        result = {"output": str(arguments.output), "rows": rows, "dropped_rows": dropped}
        print(msgspec.json.encode(result | facts).decode())
    else:
        print(f"Wrote {rows:,} row(s) to {arguments.output}")
