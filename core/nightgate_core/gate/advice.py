"""What the checks on a table tell the user to do, and how they remember an accepted oddity."""

from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding

IF_RIGHT = "If the data is right, promote this export."


def earlier_finding(incumbent: Manifest | None, check: str) -> Finding | None:
    """What a check found in the incumbent's table. Whatever it was, it has been accepted."""
    findings = incumbent.verdict.findings if incumbent else ()
    return next((found for found in findings if found.check == check), None)
