"""The dashboard of a real server, in Chromium. The tests skip if that is not installed."""

import getpass
import json
import re
import shlex
import shutil
import string
import subprocess
import time

import pytest

from tests.commands.in_process import nightgate
from tests.dashboard.browsing import CLASS, COLUMN, MODEL, PHONE, link, proxy, rows, text
from tests.support import models
from tests.support.command import eventually
from tests.support.server import Server

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def paste(page):
    return json.loads(subprocess.check_output(page.text_content("#try pre"), shell=True))


def test_the_list_puts_the_most_urgent_first_and_links_by_name(visit, server):
    page = visit(server.url)
    words = page.locator(".models .word").all_inner_texts()
    assert words == sorted(words, key=["Not fine", "Take a look", "Fine"].index)
    assert len(set(words)) == 3
    for name in (MODEL, "sound"):
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_url(link(server, name))
        assert text(page, "h1").startswith(name)
        page.get_by_role("link", name="nightgate").click()


def test_a_sound_model_lists_versions_from_before_the_server_started(visit, server):
    page = visit(link(server, "sound"))
    assert text(page, "#health").startswith("sound Fine Version 3 is live.")
    assert "Too little data" in text(page, "#drift")
    assert [row[:2] for row in rows(page, "#versions")] == [
        [version, "passed"] for version in ("3 live", "2", "1")
    ]


def test_a_refusal_says_why_as_the_terminal_does(visit, server, folder):
    shown = text(visit(link(server, "refused")), "#health")
    assert shown.startswith(
        "refused Not fine Version 1 is live. The newest, version 2, was refused."
    )
    assert nightgate("status", folder / "refused").stdout.splitlines()[0] in shown
    assert server.sanity("refused")["versions"][0]["findings"]
    for found in server.sanity("refused")["versions"][0]["findings"]:
        assert found["status"] != "refused" or found["message"] in shown


def test_the_command_for_a_refusal_works_and_the_open_page_follows(visit, server):
    page = visit(server.url)
    page.get_by_role("link", name="promoted", exact=True).click()
    program, *words = shlex.split(page.inner_text(".banner pre"))
    assert (program, words[0], words[-1]) == ("nightgate", "promote", "2")
    nightgate(*words)
    page.get_by_text("Version 2 is live.").wait_for(timeout=60_000)  # Nobody reloads it.
    assert page.url == link(server, "promoted")


def test_failing_requests_give_a_warning_with_the_cause(visit, server):
    def after_failures(count, word):
        for _ in range(count):
            assert not server.post("failing:predict", {"instances": [{COLUMN: 1}]}).ok
        eventually(lambda: word in server.get("/?model=failing").text)
        return text(visit(link(server, "failing")), "#health")

    for count, word in ((2, "Take a look"), (40, "Not fine")):
        shown = after_failures(count, word)
        assert shown.startswith(f"failing {word}")
        assert "100% of the last minute's requests failed" in shown
        assert "INVALID_ARGUMENT, because of input 'plan'" in shown


def test_a_lost_directory_has_its_cause_and_next_step(visit, server, folder):
    (folder / "lost").rename(folder / ".lost")
    eventually(lambda: "storage" in server.alerts("lost"))
    shown = text(visit(link(server, "lost")), "#health")
    assert shown.startswith("lost Take a look Version 1 is live.")
    assert f"{folder / 'lost'} has no versions" in shown
    assert "Next: Restore the directory or its mount." in shown


def test_a_drifted_column_has_its_usual_and_present_values(visit, server):
    page = visit(link(server, MODEL))
    assert text(page, "h1") == f"{MODEL} Take a look"
    assert repr(COLUMN) in text(page, ".banner")
    values = (
        r"Usually a median of (\d+), mostly \d+ to \d+\. Now a median of (\d+), mostly 3\d to 3\d"
    )
    usual, now = re.search(values, text(page, "#drift").partition(COLUMN)[2]).groups()
    assert (int(usual), int(now)) == pytest.approx((20, 34.5), abs=2.5)


def test_a_charts_caption_is_of_the_charts_rows(visit, server):
    """Most calls repeated one row, which the chart counts once."""
    caption = text(visit(link(server, MODEL)), "#outputs figcaption")
    (middle,) = server.predict("sound", [{"plan": "pro", COLUMN: 34.5}])
    median = float(re.search(r"Median (\S+) on the latest", caption)[1])
    assert median == pytest.approx(middle["probabilities"][1], abs=0.02)


def test_roles_and_the_columns_that_matter(visit, server):
    page = visit(link(server, MODEL))
    assert "probabilities has the role probabilities: the chance" in text(page, "#outputs")
    assert [row[0] for row in rows(page, "#importance")] == [COLUMN, "plan"]


def test_six_nights_from_one_distribution_are_no_change(visit, server):
    nights = eventually(lambda: server.sanity("steady")["nights"])[:6]
    scores = [night["held_out"]["metrics"]["auc"] for night in nights]
    assert max(scores) - min(scores) > 0.02  # The luck of the rows, which must not pass for news.
    page = visit(link(server, "steady"))
    assert "No change on 5 of 5 nights." in text(page, "#nights")
    assert "Refused nights are left out" in text(page, "#nights")
    assert page.locator("#nights circle").count() == 5
    assert rows(page, "#versions")[0][3] == "No change"
    assert "auc" not in text(page, "main").lower()


def test_a_real_fall_stands_out(visit, server):
    page = visit(link(server, "declining"))
    assert "No change on 4 of 5 nights. Worse on 1 of 5 nights." in text(page, "#nights")
    assert rows(page, "#versions")[0][3].startswith("Worse: log loss")
    *usual, last = (dot.bounding_box()["y"] for dot in page.locator("#nights circle").all())
    assert last < min(usual) - 50


def test_later_rows_and_segments(visit, server):
    page, night = visit(link(server, "steady")), server.sanity("steady")["nights"][5]
    loss = night["later"][0]["score"]["metrics"]["log_loss"]
    assert f"Version 5: log loss {loss:.3g} ±" in text(page, "#later")
    assert page.locator("#later circle").count() == 5
    assert [row[0] for row in rows(page, ".segments")] == ["north 100 rows", "south 200 rows"]


def test_served_answers_by_day_and_version(visit, server):
    eventually(lambda: "skew" in server.alerts("declining"))
    page = visit(link(server, "declining"))
    assert "Skew: A tenth of the rows are skewed." in text(page, ".banner")
    assert "covers 67% of the 900 recorded answers" in text(page, "#days")
    charted = [title.split(",")[0] for title in page.locator("#days title").all_text_contents()]
    assert charted == ["2026-03-01", "2026-03-02"]
    assert "on 300 answers. It reported 0.3. 30 of 300 are skewed." in text(page, "#served")
    assert [row[0] for row in rows(page, "#outcomes .segments")] == ["north 300 rows"]


def test_many_classes_make_one_full_chart(visit, server):
    page = visit(link(server, "letters"))
    assert [row[0] for row in rows(page, "#outputs")] == list(string.ascii_uppercase)
    assert page.locator("#outputs figure").count() == 1
    assert min(bar.bounding_box()["width"] for bar in page.locator("#outputs .bar div").all()) > 20


@pytest.mark.parametrize("model", [None, MODEL, "refused", "letters", "declining"])
def test_a_phone_can_read_it(visit, server, model):
    page = visit(link(server, model) if model else server.url, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    sentences = page.locator(".models div, .banner p, .rows td:last-child, .detail").all()
    assert min(sentence.bounding_box()["width"] for sentence in sentences) > 250


def test_names_stay_text_and_nothing_else_is_fetched(visit, server):
    page, fetched = visit(server.url), []
    assert MODEL in text(page, ".models")
    assert not page.locator("img, i, script").count()
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(link(server, MODEL))
    assert f"probabilities[{CLASS}]" in text(page, "#outputs")
    assert (page.locator("img, i").count(), page.locator("script").count()) == (0, 1)
    assert fetched == [link(server, MODEL)]
    assert server.session.post(server.url).status_code in (400, 404, 405)
    assert server.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_an_unknown_model_gets_a_page_that_keeps_trying(visit, server):
    page = visit(link(server, "<i>gone"))
    assert "There is no model '<i>gone'" in text(page, ".banner")
    assert page.locator("meta[http-equiv=refresh]").count() == 1
    assert server.get("/?model=gone").status_code == 404


@needs_curl
def test_try_it_works_behind_a_proxys_prefix(visit, server):
    with proxy(server, "/ml/team") as address:
        page = visit(f"{address}/")
        page.get_by_role("link", name="sound", exact=True).click()
        page.wait_for_url(f"{address}/?model=sound")
        assert address + "/v1/models/sound:predict" in text(page, "#try pre")
        assert "predictions" in paste(page)
    assert paste(visit(link(server, "refused")))["model_spec"]["name"] == "refused"
    assert "predictions" in paste(visit(link(server, MODEL)))


def test_without_scripts_try_it_follows_the_proxys_headers(visit, server):
    forwarded = {"Proto": "https", "Host": "example.com", "Prefix": "/it's/"}
    headers = {f"X-Forwarded-{name}": value for name, value in forwarded.items()}
    page = visit(link(server, "sound"), java_script_enabled=False, extra_http_headers=headers)
    command = shlex.split(page.text_content("#try pre"))
    assert command[1] == "https://example.com/it%27s/v1/models/sound:predict"


def test_each_decision_has_who_why_and_when_across_a_restart(visit, tmp_path):
    base = tmp_path / "m"
    for version in (1, 2):
        models.place(models.logistic(), base, version)
    with Server(base) as server:
        server.wait_until_live("m", 2)
        for action, *version in (["rollback"], ["pin", 1], ["promote", 2], ["unpin"]):
            nightgate(action, base, *version, "--reason", f"<b>{action}</b> for a reason")
        eventually(lambda: len(server.sanity("m")["decisions"]) == 4)
        server.wait_until_live("m", 2)
        before = rows(visit(server.url), "#decisions")
        since = [entry["since"] for entry in server.sanity("m")["versions"]]
    assert [row[1:] for row in before] == [
        [f"Version {what}", f"by {getpass.getuser()}", f"<b>{action}</b> for a reason"]
        for action, what in (
            ("unpin", "1 unpinned"),
            ("promote", "2 promoted"),
            ("pin", "1 pinned"),
            ("rollback", "2 rolled back"),
        )
    ]
    stored = json.loads(next(base.glob(".nightgate/decisions/*-unpinned-*")).read_text())
    assert before[0][0] == time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(stored["time"]))
    with Server(base) as server:
        assert rows(visit(server.url), "#decisions") == before
        eventually(lambda: [entry["since"] for entry in server.sanity("m")["versions"]] == since)


@pytest.fixture(scope="module")
def locked_server(browser, tmp_path_factory):
    """It needs a token, and has 60 models whose directories are empty or missing."""
    folder = tmp_path_factory.mktemp("locked")
    (folder / "m0").mkdir()
    (folder / "token").write_text("s3cret")
    entries = (
        f'config {{ name: "m{n}" base_path: "{folder}/m{n}" model_platform: "tensorflow" }}'
        for n in range(60)
    )
    (folder / "config").write_text(f"model_config_list {{ {' '.join(entries)} }}")
    flags = (f"--model_config_file={folder}/config", f"--token-file={folder}/token")
    with Server(*flags, ready=False) as server:
        eventually(lambda: "m59" in server.get("/", auth=("", "s3cret")).text)
        yield server


SIGNED_IN = {"http_credentials": {"username": "anyone", "password": "s3cret"}}


def test_signing_in(visit, locked_server):
    """Playwright gives the password only when Chromium would show its prompt."""
    assert text(visit(locked_server.url, **SIGNED_IN), "h1") == "60 models"
    page = visit("about:blank", http_credentials={"username": "anyone", "password": "wrong"})
    assert page.goto(locked_server.url).status == 401


@pytest.mark.parametrize("model", ["m0", "m1"])
def test_an_empty_or_missing_directory_has_its_cause_and_next_step(visit, locked_server, model):
    page = visit(link(locked_server, model), **SIGNED_IN)
    base = shlex.split(page.inner_text(".banner pre"))[-1]
    assert base.endswith(f"/{model}")
    assert f"{base} has no versions: it is empty, or it is missing." in text(page, ".banner")
    assert "Next: Check the path" in text(page, ".banner")


def test_sixty_models_make_a_small_page(visit, locked_server):
    page = visit(locked_server.url, **SIGNED_IN)
    assert page.locator(".models li").count() == 60
    assert len(page.content()) < 40_000
