"""What the gate says about a version: a finding for each check, and one verdict over them all."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Status = Literal["passed", "unverified", "refused"]

# These checks show only that two versions differ, and not which of them is wrong.
DISAGREEMENTS = frozenset({"shift", "saturation", "scale", "relation", "order", "far_off"})


class Finding(Struct, frozen=True, omit_defaults=True):
    """The result of one check."""

    check: str
    status: Status
    message: str
    value: float | None = None
    limit: float | None = None


class Verdict(Struct, frozen=True):
    """The worst of some findings. `unverified` means too little evidence, and is not a pass."""

    status: Status
    reason: str
    findings: tuple[Finding, ...] = ()

    @staticmethod
    def of(findings: Iterable[Finding], *, if_passed: str) -> "Verdict":
        found = tuple(findings)
        for status in ("refused", "unverified"):
            if messages := [finding.message for finding in found if finding.status == status]:
                return Verdict(status, " ".join(messages), found)
        return Verdict("passed", if_passed, found)

    @property
    def refused(self) -> bool:
        return self.status == "refused"


def finding(check: str, *, sound: bool, value: float, limit: float, fault: str) -> Finding:
    """Write `sound` as the comparison that must hold, so that a NaN is refused."""
    return Finding(
        check, "passed" if sound else "refused", "" if sound else fault, float(value), float(limit)
    )


def still_answers_soundly(findings: Iterable[Finding]) -> bool:
    """Whether it was turned away for nothing that shows its answers to be wrong."""
    failed = {found.check for found in findings if found.status == "refused"}
    return bool(failed) and failed <= DISAGREEMENTS | {"crashes", "slowdown"}
