"""Takes what looks personal out of a sanity report, before any page or protocol shows it."""

import msgspec

from nightgate_core.personal import harmless_number, harmless_values, has_telltale, masked
from nightgate_serving.ipc.report import ModelReport


def without_personal_values(report: ModelReport) -> ModelReport:
    """An export from an earlier release may have any value in its example row or its verdict."""
    if report.example_row:
        row = {column: _harmless(column, cell) for column, cell in report.example_row.items()}
        report = msgspec.structs.replace(report, example_row=row)
    if not has_telltale(msgspec.json.encode(report).decode()):
        return report
    content = masked(msgspec.to_builtins(report)) | {"model": report.model}
    return msgspec.convert(content, ModelReport)


def _harmless(column: str, cell: object) -> object:
    if isinstance(cell, list):
        return [_harmless(column, part) for part in cell]
    if isinstance(cell, str):
        return cell if cell and harmless_values(column, [cell]) else None
    return harmless_number(column, cell) if isinstance(cell, int | float) else cell
