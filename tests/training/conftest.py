import shutil
import tempfile

import pytest

from nightgate_training.config.settings import Learning
from nightgate_training.preparation.inheritance import Incumbent
from nightgate_training.preparation.prepare import prepare
from nightgate_training.tables import open_table
from tests.training.support import Job, churn_file, saved, train


@pytest.fixture
def spool_file():
    with tempfile.TemporaryFile() as file:
        yield file.fileno()


@pytest.fixture
def prepared(tmp_path, spool_file):
    """Prepares a frame, or a list of them as files. `after` is the night before."""

    def run(frames, after=None, workers=1, evaluation=None, label="churned", **settings):
        incumbent = Incumbent()
        if after:
            evidence = after.evidence
            number = evidence.split.number if evidence.split else 0
            incumbent = Incumbent(evidence.schema, after.inheritance, number, evidence.sources)
        frames = frames if isinstance(frames, list) else [frames]
        return prepare(
            open_table([saved(frame, tmp_path / f"{n}.csv") for n, frame in enumerate(frames)]),
            None if evaluation is None else open_table([saved(evaluation, tmp_path / "other.csv")]),
            Learning(label=(label,), **settings),
            incumbent,
            workers=workers,
            spool_file=spool_file,
        )

    return run


@pytest.fixture
def base(tmp_path):
    return tmp_path / "models" / "churn"


@pytest.fixture
def data(tmp_path):
    return churn_file(tmp_path)


@pytest.fixture(scope="session")
def copy_trained(tmp_path_factory):
    """Puts a model directory, with a first version trained on `data`, at a path."""
    folder = tmp_path_factory.mktemp("trained")
    train(churn_file(folder), folder / "model")
    return lambda base: shutil.copytree(folder / "model", base)


@pytest.fixture
def start(tmp_path, data, base):
    """Starts a job on `data` in the background. None outlives the test."""
    jobs = []

    def start(*flags, data=data, **options):
        words = [data, "--label", "churned", "--export", base, "--model", "linear", "--json"]
        jobs.append(Job(tmp_path / f"job{len(jobs)}.log", [*words, *flags], **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.end()
