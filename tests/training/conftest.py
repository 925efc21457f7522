import shutil

import pytest

from tests.training.support import Job, churn_file, train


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
