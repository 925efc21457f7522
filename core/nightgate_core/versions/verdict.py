"""What the gate says."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Status = Literal["passed", "unverified", "refused"]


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
