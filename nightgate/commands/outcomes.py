"""`nightgate outcomes`: sets labels against what callers were really told."""

import argparse

import msgspec

from nightgate.commands import table_flags
from nightgate.commands.base_flags import open_model_store
from nightgate.commands.figures import number, print_table, score_cells
from nightgate.commands.outcome import print_notes
from nightgate_core.buckets.paths import parse_location
from nightgate_core.errors import InputError, NightgateError
from nightgate_core.versions.quality import LiveDay, LiveVersion, Outcomes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", type=parse_location, metavar="BASE", help="the model's directory of versions")
    add("data", nargs="+", metavar="DATA", help=f"ids and labels. {table_flags.DATA_HELP}")
    add("--label", action="append", default=[], metavar="COL", help="default: as in training")
    table_flags.add_json_argument(parser)
    table_flags.add_read_arguments(parser)
    parser.set_defaults(state_dir=None)


def run(arguments: argparse.Namespace) -> int:
    from nightgate_core.versions.current import CurrentVersions
    from nightgate_training.scoring.outcomes import find_outcomes
    from nightgate_training.tables import open_table

    store, notes = open_model_store(arguments), list[str]()
    current = CurrentVersions(store)
    live = current.live_after() or max(current.scan.versions, default=None)
    if live is None or not (manifest := current.open(live).manifest):
        raise InputError(f"{store.location} has no version that `nightgate train` published.")
    table = open_table(arguments.data, table_flags.read_options(arguments))
    found = find_outcomes(store, manifest, table, notes, label_names=arguments.label)
    if found.matched_rows:
        try:
            store.record_outcomes(found)
        except NightgateError as error:
            notes.append(f"Servers will not show these figures. {error}")
    print_notes(notes)
    if arguments.json:
        print(msgspec.json.encode(found).decode())
    else:
        _print(found)
    return 0


def _print(found: Outcomes) -> None:
    print(found.summary)
    for message in found.alerts.values():
        print(f"Alert: {message}")
    if found.versions:
        print_table([_version_cells(each) for each in found.versions])
    if found.days:
        print_table([_day_cells(each) for each in found.days])
    for column, segments in found.slices.items():
        if segments:
            print_table([{f"by {column}": name} | score_cells(s) for name, s in segments.items()])


def _version_cells(live: LiveVersion) -> dict[str, str]:
    expected = {f"{live.metric} in training": number(live.expected)}
    return {"version": str(live.version)} | score_cells(live) | expected | _skew_cells(live)


def _day_cells(live: LiveDay) -> dict[str, str]:
    cells = {"day (UTC)": live.day, "version": str(live.version), "answers": f"{live.answers:,}"}
    cells["labelled"] = f"{live.coverage:.0%}"
    return cells | (score_cells(live.score) if live.score else {}) | _skew_cells(live)


def _skew_cells(live: LiveVersion | LiveDay) -> dict[str, str]:
    return {"skewed": f"{live.skewed_rows:,} of {live.checked_rows:,}"} if live.checked_rows else {}
