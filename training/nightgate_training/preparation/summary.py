"""Tells the user how their table was read, and which flag corrects each guess."""

from nightgate_core.data.schema import Schema
from nightgate_core.printable import listed, printable
from nightgate_training.config.settings import Learning
from nightgate_training.features.encoding import Features, columns_of
from nightgate_training.preparation.roles import Roles, input_changes
from nightgate_training.preparation.scan import Scan
from nightgate_training.progress import counted, say
from nightgate_training.tables import Table


def report_reading(table: Table, scan: Scan) -> None:
    files = table.files[0] if len(table.files) == 1 else counted(len(table.files), "file")
    say(f"Read {counted(scan.rows, 'row')} from {files}.")
    for note in table.notes:
        say(note)
    for reason, count in scan.dropped.items():
        say(f"Left out {counted(count, 'row')} {reason}.")


def report_columns(features: Features, roles: Roles, incumbent: Schema | None) -> None:
    schema = features.schema
    goal = f"one of {listed(schema.classes, show=printable)}" if schema.classes else "regression"
    say(f"Predicting {', '.join(schema.labels)}: {goal}.")
    numbers = columns_of(schema, "number")
    categories = zip(columns_of(schema, "category"), features.vocabularies, strict=True)
    kinds = {
        "Numbers": [c.name + (f"[{c.width}]" if c.width else "") for c in numbers],
        "Categories": [f"{c.name} ({len(known.categories):,})" for c, known in categories],
        "Dates": [column.name for column in columns_of(schema, "date")],
        "Text": [
            f"{c.name} ({'an amount and ' * bool(t.decimal_mark)}{counted(len(t.words), 'word')})"
            for c, t in zip(columns_of(schema, "text"), features.texts, strict=True)
        ],
    }
    for kind, names in kinds.items():
        if names:
            say(f"{kind}: {listed(names, show=printable)}.")
    changes = input_changes(incumbent.columns, schema.columns) if incumbent else []
    for note in (*roles.notes, *changes):
        say(note)


def report_rows(roles: Roles, learning: Learning, returning: str | None) -> None:
    """Says what was found out about the rows without being told."""
    if roles.time and not learning.time_column:
        say(f"{roles.time.name!r} is taken to say when each row happened (see --time-column).")
    if roles.is_grouped and not learning.group_column:
        say(
            f"Rows with the same {listed(roles.keys, show=printable)} repeat one outcome, so each "
            "such group stays on one side of the split (--independent-rows changes that)."
        )
    if returning:
        say(
            f"Many rows share each {returning!r}, and the model learns them one by one. "
            "If it is meant for new ones only, pass --group-column."
        )
