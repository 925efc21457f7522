"""The chief's steps in one run, from the files to a published or refused version."""

import contextlib
import dataclasses
import time
from pathlib import Path

import msgspec
import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.errors import NightgateError
from nightgate_core.publishing.publish import Outcome, publish
from nightgate_core.runtime import libtensorflow
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.versions.current import CurrentVersions, LocalVersion
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import read_manifest
from nightgate_core.versions.quality import Outcomes
from nightgate_core.versions.records import LastRun
from nightgate_core.versions.retention import remove_old_versions
from nightgate_training.cluster.supervisor import TaskLost, TaskSupervisor
from nightgate_training.config.settings import Settings
from nightgate_training.features.encoding import read_features
from nightgate_training.job.input_files import InputFiles, digest, job_facts
from nightgate_training.job.workspace import Workspace, open_workspace
from nightgate_training.planning.cluster_layout import local_layout
from nightgate_training.planning.ensemble import plan_ensemble
from nightgate_training.planning.plan import Plan, Trained
from nightgate_training.planning.recipe import choose_recipe
from nightgate_training.preparation.inheritance import Incumbent
from nightgate_training.preparation.prepare import Prepared, prepare
from nightgate_training.progress import say
from nightgate_training.scoring.outcomes import find_outcomes
from nightgate_training.tables import open_table

# Each costs a load and a scoring. Five show how a model ages, and so how often to retrain.
_TRACKED_VERSIONS = 5


class Result(Outcome, frozen=True):
    """How a run of `nightgate train` ended."""

    skipped: bool = False  # Then the rest is the last run's outcome.
    outcomes: Outcomes | None = None  # Of served answers, if tonight's table has labels for any.


class Chief:
    """Prepares the table, has the tasks train on it, and puts the export through the gate."""

    _workspace: Workspace

    def __init__(self, settings: Settings, supervisor: TaskSupervisor, spool_file: int) -> None:
        self.supervisor, self._settings, self._spool_file = supervisor, settings, spool_file
        self._store = open_store(settings.running.export)

    def result(self) -> Result:
        settings = self._settings
        self._store.limits()  # A misspelt limit or a wrong key should not cost a night.
        files = InputFiles(settings)
        files.require_fresh()
        with open_workspace(self._store) as workspace:
            self._workspace = workspace
            with contextlib.suppress(NightgateError):  # The outcome does not depend on it.
                self._store.record_run(LastRun(result="started"))
            data = files.data_fingerprint()
            layout = self.supervisor.layout
            fingerprint = digest([data, job_facts(settings), layout.strategy, len(layout.workers)])
            if not settings.running.force and (last := workspace.outcome_of(fingerprint)):
                return Result(**msgspec.structs.asdict(last), skipped=True)
            incumbent = CurrentVersions(self._store).incumbent()
            prepared = self._prepare(files, incumbent)
            plan = self._plan(prepared, fingerprint, incumbent)
            libtensorflow.api()  # The gate needs it, and the tasks are most likely still loading.
            trained = self._train(plan)
            outcome = self._publish(prepared, plan, trained, data)
            outcomes = self._join_outcomes(files, prepared, outcome)
            self._tidy(fingerprint, outcome)
        return Result(**msgspec.structs.asdict(outcome), outcomes=outcomes)

    def _prepare(self, files: InputFiles, incumbent: LocalVersion | None) -> Prepared:
        settings, others = self._settings, files.evaluation_files
        try:
            return prepare(
                open_table(files.files, settings.reading),
                open_table(others, settings.reading) if others else None,
                settings.learning,
                _inherited(incumbent, warm_start=settings.learning.warm_start),
                workers=len(self.supervisor.layout.workers),
                spool_file=self._spool_file,
                earlier=self._earlier_versions(incumbent),
            )
        finally:  # A half-written line is the writer's doing, and this says so.
            files.require_unchanged()

    def _earlier_versions(self, incumbent: LocalVersion | None) -> list[LocalVersion]:
        """The newest ones, and the incumbent even if it is pinned to an old one."""
        current, found = CurrentVersions(self._store), {}
        for number in current.scan.versions[:_TRACKED_VERSIONS]:
            with contextlib.suppress(NightgateError, OSError):  # It has no record to add to.
                found[number] = current.open(number)
        if incumbent:
            found[incumbent.number] = incumbent
        return list(found.values())

    def _plan(self, prepared: Prepared, fingerprint: str, incumbent: LocalVersion | None) -> Plan:
        learning, running = self._settings.learning, self._settings.running
        features, spool, workspace = prepared.features, prepared.spool, self._workspace
        workers = len(self.supervisor.layout.workers)
        warm_start = str(incumbent.path.absolute()) if incumbent and learning.warm_start else None
        if warm_start and prepared.has_new_split:
            say("Not starting from the incumbent, which learned rows that are now held out.")
            warm_start = None
        logs = Path(running.tensorboard).absolute() if running.tensorboard else workspace.logs
        recipe, ensemble = choose_recipe(learning, features, spool.training_rows, workers), None
        if prepared.has_folds:
            recipe, ensemble = plan_ensemble(
                learning, features, spool.training_rows, has_backtest=bool(prepared.backtest)
            )
        backtest = prepared.evidence.backtest
        return Plan(
            features,
            recipe,
            ensemble,
            spool,
            fingerprint=digest([fingerprint, features, spool, warm_start]),
            checkpoint=str(workspace.checkpoint),
            checkpoint_seconds=running.checkpoint_seconds,
            summaries=str(logs / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())),
            export=str(workspace.export),
            warm_start=warm_start,
            backtest=prepared.backtest,
            is_backtest_later=bool(backtest and backtest.in_time_order),
        )

    def _train(self, plan: Plan) -> Trained:
        running, restarts = self._settings.running, 0
        while True:
            try:
                return self.supervisor.train(plan)
            except TaskLost as lost:
                if not self.supervisor.layout.is_local or restarts == running.max_restarts:
                    advice = "Nothing was published. The same command resumes the job."
                    raise NightgateError(f"{lost} {advice}") from lost
                restarts += 1
                say(f"{lost} Restarting ({restarts} of {running.max_restarts}).")
                self.supervisor.close()
                self.supervisor = TaskSupervisor(
                    local_layout(running), {}, running, self._spool_file
                )

    def _publish(self, prepared: Prepared, plan: Plan, trained: Trained, data: str) -> Outcome:
        def table(predictions: bytes) -> Array:
            width = len(plan.features.schema.output_columns)
            return np.frombuffer(predictions, np.float32).reshape(-1, width)

        backtest = prepared.evidence.backtest
        if backtest:
            backtest = dataclasses.replace(
                backtest, predictions=table(trained.backtest_predictions)
            )
        evidence = dataclasses.replace(
            prepared.evidence, trained_predictions=table(trained.predictions), backtest=backtest
        )
        layout = self.supervisor.layout
        record = {
            "settings": self._settings.learning,
            "reading": self._settings.reading,
            "recipe": plan.recipe,
            "strategy": layout.strategy,
            "workers": len(layout.workers),
            "data_fingerprint": data,
            "training_rows": plan.spool.training_rows,
            "inheritance": prepared.inheritance,
            "tracking": prepared.tracking,
        }
        with self._store.reserve() as attempt:
            self._workspace.export.rename(attempt.export)
            if prepared.keys:
                prepared.keys.save(attempt.export)
            training = msgspec.to_builtins(record) | trained.report
            return publish(attempt, evidence, native=True, training=training)

    def _join_outcomes(
        self, files: InputFiles, prepared: Prepared, outcome: Outcome
    ) -> Outcomes | None:
        """Sets tonight's labels against the served answers. The night stands even if this fails."""
        store = self._store
        try:
            store.remove_old_answers()
            # A refused night's labels may be the fault, and would condemn sound answers.
            if not (outcome.published and prepared.tracking.id_column and store.answer_files()):
                return None
            manifest = read_manifest(store.locate(outcome.version))
            assert manifest
            table = open_table([*files.files, *files.evaluation_files], self._settings.reading)
            found = find_outcomes(store, manifest, table, [], final_until=prepared.final_until)
            say(f"Outcomes: {found.summary}")
            if found.matched_rows:
                store.record_outcomes(found)
                return found
        except (NightgateError, OSError) as error:
            say(f"Could not join tonight's labels to the served answers: {error}")
        return None

    def _tidy(self, fingerprint: str, outcome: Outcome) -> None:
        """The outcome stands even if this fails."""
        try:
            self._workspace.finish(fingerprint, outcome)
            if keep := self._settings.running.keep_versions:
                self._workspace.remove_old_logs(keep)
            if keep and (removed := remove_old_versions(self._store, keep)):
                say(f"Removed old versions: {', '.join(map(str, removed))}.")
        except (NightgateError, OSError) as error:
            say(f"Could not tidy up after the run: {error}")


def _inherited(incumbent: LocalVersion | None, *, warm_start: bool) -> Incumbent:
    if not (incumbent and is_table_export(incumbent.manifest)):
        return Incumbent()
    return Incumbent.of(incumbent.manifest, read_features(incumbent.path) if warm_start else None)
