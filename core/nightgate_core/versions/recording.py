"""The part of a version store that a directory and a bucket share: limits, records and answers."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Sequence

from nightgate_core.buckets.paths import Location
from nightgate_core.errors import NightgateError
from nightgate_core.versions.answers import AnswerBlock, AnswerFiles
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.limits import Limits, read_limits
from nightgate_core.versions.quality import Night, Outcomes
from nightgate_core.versions.record_folders import RecordFolders
from nightgate_core.versions.records import LastRun, ServerRecord
from nightgate_core.versions.store import VersionStore, with_deadline


class RecordingStore(VersionStore):
    """A store that keeps everything but its versions as small files under `base`."""

    def __init__(
        self, base: Location, records: RecordFolders, answers: AnswerFiles, deadline_seconds: float
    ) -> None:
        super().__init__(str(base), deadline_seconds)
        self._top, self._records, self._answers = base, records, answers

    @abstractmethod
    def _can_hold_records(self) -> bool:
        """If not, a server keeps its records in its own state directory."""

    def _note_change(self) -> None:
        """Called after writing something that servers follow or report."""

    def _has_exports(self) -> bool:
        return bool(self.scan().versions or self.refused_exports())

    @with_deadline
    def limits(self) -> Limits:
        return read_limits(self._top)

    @with_deadline
    def record(self, decision: Decision) -> None:
        self._records.write_decision(decision, is_mounted=self._can_hold_records())
        self._note_change()

    @with_deadline
    def servers(self) -> list[ServerRecord]:
        return self._records.servers(time.time())

    @with_deadline
    def record_server(self, record: ServerRecord) -> None:
        self._records.write_server(record, is_mounted=self._can_hold_records())

    @with_deadline
    def last_run(self) -> LastRun | None:
        return self._records.last_run()

    @with_deadline
    def record_run(self, run: LastRun) -> None:
        if self._has_exports():
            self._records.write_run(run)
            self._note_change()

    @with_deadline
    def nights(self, latest: int) -> list[Night]:
        return self._records.nights(latest)

    @with_deadline
    def record_night(self, night: Night) -> None:
        self._records.write_night(night)
        self._note_change()

    @with_deadline
    def outcomes(self) -> Outcomes | None:
        return self._records.outcomes()

    @with_deadline
    def record_outcomes(self, outcomes: Outcomes) -> None:
        self._records.write_outcomes(outcomes)
        self._note_change()

    @with_deadline
    def record_answers(self, blocks: Sequence[AnswerBlock]) -> None:
        if self._answers.is_tidying_due:
            if not self._can_hold_records():
                raise NightgateError(f"{self._top} has no versions, so its mount may be lost.")
            with contextlib.suppress(NightgateError):  # A mistake in the limits has its own alert.
                self.remove_old_answers()
        self._answers.append(blocks)

    @with_deadline
    def answer_files(self) -> list[str]:
        return self._answers.names()

    @with_deadline
    def answers(self, name: str) -> list[AnswerBlock]:
        return self._answers.read(name)

    @with_deadline
    def remove_old_answers(self) -> None:
        self._answers.remove_before(time.time() - self.limits().keep_answers_days * 24 * 3600)
