"""One look at a model's directory. It blocks, so call it on a thread."""

from dataclasses import dataclass, field
from pathlib import Path

from nightgate_core.errors import InputError, NightgateError, StatusError
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.limits import LIMITS_FILE, Limits, read_limits
from nightgate_core.versions.manifest import read_manifest
from nightgate_core.versions.store import Store, is_version_name
from nightgate_serving.config.models import bases_among
from nightgate_serving.ipc.report import VersionReport
from nightgate_serving.manager.earlier import earlier_versions

_LISTED_ATTEMPTS = 20


@dataclass
class Survey:
    """What could not be read this time stays as it was."""

    versions: dict[int, Path] = field(default_factory=dict)
    skipped: frozenset[str] = frozenset()
    decisions: list[Decision] = field(default_factory=list)
    limits: Limits = field(default_factory=Limits)
    # Refused exports, and versions from before this server's time.
    unloaded: dict[int, VersionReport] = field(default_factory=dict)
    inner_base: Path | None = None  # A folder in it that has versions, if it has none itself.
    storage_fault: str | None = None
    limits_fault: str | None = None


def take_survey(store: Store, last: Survey) -> Survey:
    survey = Survey({}, last.skipped, last.decisions, last.limits, last.unloaded)
    try:
        survey.decisions = store.decisions.read()
        names = (path.name for path in store.base.iterdir())
        survey.skipped = frozenset(
            name
            for name in names
            if not (is_version_name(name) or name[0] == "." or name == LIMITS_FILE)
        )
        survey.unloaded = _refused_exports(store, last.unloaded)
        versions = store.versions()
        survey.unloaded |= earlier_versions(store, versions, last.unloaded)
        if versions:
            try:
                survey.limits = read_limits(store.base)
            except InputError as error:
                survey.limits_fault = f"{error} The earlier limits still apply."
        else:
            survey.inner_base = min(bases_among(store.base.iterdir()), default=None)
        survey.versions = versions
    except OSError as error:
        survey.storage_fault = f"Cannot read {error.filename or store.base}: {error.strerror}."
    except NightgateError as error:
        survey.storage_fault = str(error)
    return survey


def _refused_exports(store: Store, known: dict[int, VersionReport]) -> dict[int, VersionReport]:
    """Those that the trainer never published. They are only for show, so faults are passed over."""
    found = {}
    try:
        for number, path in store.refused_exports(_LISTED_ATTEMPTS).items():
            if number in known:
                found[number] = known[number]
            elif manifest := read_manifest(path):
                verdict = manifest.verdict
                details = (verdict.reason, verdict.findings, manifest.metrics, manifest.created)
                found[number] = VersionReport(number, "END", "refused", *details)
    except (OSError, StatusError):
        return known | found
    return found
