import pytest

from nightgate_core.errors import InputError
from nightgate_core.versions.limits import Limits, read_limits
from nightgate_core.webhook import check_url
from tests.support.command import nightgate


def limits_of(folder, text):
    (folder / "gate.toml").write_text(text)
    return read_limits(folder)


def test_no_file_and_an_empty_one_give_the_defaults(tmp_path):
    assert read_limits(tmp_path) == limits_of(tmp_path, "") == Limits()


def test_a_file_from_windows_is_read(tmp_path):
    assert limits_of(tmp_path, "\ufeffmin_rows = 50\r\n").min_rows == 50


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_drfit = 0.1", "max_drfit"),
        ("max_drift = 12", "max_drift"),
        ("min_slope = nan", "min_slope"),
        ('sanity = "on"', "enforce, follow, warn, off"),
        ("[bounds.y]\nmean = 1", "mean"),
        ("[bounds.y]\nmin = 2\nmax = 1", "between the bounds"),
        ("[bounds.y]\nmax_mean = nan", "between the bounds"),
    ],
)
def test_a_wrong_limit_is_named(tmp_path, text, cause):
    with pytest.raises(InputError) as caught:
        limits_of(tmp_path, text)
    assert cause in str(caught.value).partition("The keys are")[0].partition("gate.toml")[2]


def test_a_wrong_limit_stops_the_trainer_before_it_reads_the_table(tmp_path):
    (tmp_path / "gate.toml").write_text("loss_margn = 0.1")
    (data := tmp_path / "rows.csv").write_text("x,y\n")
    done = nightgate("train", data, "--label=y", "--export", tmp_path, expect=2)
    assert "loss_margn" in done.stderr


@pytest.mark.parametrize(
    "start",
    ["ftp://localhost", "http://", "http://[", "http://localhost:x", "http://a:b@localhost"],
)
def test_a_webhook_that_cannot_work_is_refused_without_being_quoted(start):
    with pytest.raises(InputError) as caught:
        check_url(f"{start}/secret")
    assert "secret" not in str(caught.value)
