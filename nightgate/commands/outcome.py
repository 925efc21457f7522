"""Shows what the gate decided, and what a command wrote."""

import argparse
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import msgspec

from nightgate_core.buckets.mirror import with_urls
from nightgate_core.errors import EXIT_REFUSED
from nightgate_core.versions.verdict import Verdict

if TYPE_CHECKING:
    from nightgate_core.publishing.publish import Outcome


def print_outcome(outcome: "Outcome", *, as_json: bool) -> int:
    """Returns the exit code."""
    from nightgate_core.versions.store import PRIVATE_FOLDER

    if as_json:
        print(msgspec.json.encode(outcome).decode())
    elif outcome.published:
        print(f"Published version {outcome.version} at {outcome.path}. {_summary(outcome)}")
        _print_findings(outcome.verdict, outcome.notes)
    else:
        base = outcome.path.rpartition(f"{PRIVATE_FOLDER}/")[0].removesuffix("/") or "."
        print(f"Refused version {outcome.version}. What is served has not changed.")
        _print_findings(outcome.verdict, outcome.notes)
        print(f"The export is kept at {outcome.path}")
        print(f"To serve it anyway: nightgate promote {shlex.quote(base)} {outcome.version}")
    return 0 if outcome.published else EXIT_REFUSED


def _summary(outcome: "Outcome") -> str:
    verdict = _passed(outcome.verdict) or "It is unverified. "
    source = f"Backtest on rows {outcome.backtest}" if outcome.backtest else "Held-out metrics"
    return f"{verdict}{_figures(source, outcome.metrics)}".strip()


def _passed(verdict: Verdict) -> str:
    return f"{verdict.reason} " if verdict.status == "passed" else ""


def _figures(title: str, metrics: Mapping[str, float | None]) -> str:
    known = [f"{name} {value:.5g}" for name, value in metrics.items() if value is not None]
    return f"{title}: {', '.join(known)}." if known else ""


def _print_findings(verdict: Verdict, notes: Iterable[str]) -> None:
    """Shows only the findings that decided the verdict. `--json` has them all."""
    for finding in verdict.findings:
        if finding.status == verdict.status != "passed":
            print(f"  {finding.check}: {finding.message}")
    for note in notes:
        print(f"Note: {note}")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(with_urls(note), file=sys.stderr)


def print_check(
    verdict: Verdict, metrics: Mapping[str, float] = {}, *, as_json: bool, **facts: object
) -> int:
    """Returns the exit code. `facts` are further keys of the JSON."""
    if as_json:
        print(msgspec.json.encode(facts | {"verdict": verdict, "metrics": metrics}).decode())
    else:
        figures = _figures("Held-out metrics", metrics)
        print(f"Gate: {verdict.status}. {_passed(verdict)}{figures}".strip())
        _print_findings(verdict, ())
    return EXIT_REFUSED if verdict.refused else 0


def print_written(arguments: argparse.Namespace, rows: int, dropped: int, **facts: object) -> None:
    if arguments.json:
        result = {"output": str(arguments.output), "rows": rows, "dropped_rows": dropped}
        print(msgspec.json.encode(result | facts).decode())
    else:
        print(f"Wrote {rows:,} row(s) to {arguments.output}")
