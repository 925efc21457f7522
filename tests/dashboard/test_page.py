"""The dashboard of a real server, as it is sent and as a browser builds it."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from tests.support import models
from tests.support.churn import churn_table
from tests.support.command import eventually, nightgate
from tests.support.server import Server

MODEL = "<i>it's&amp;"
COLUMN = "<img src=x onerror=alert(1)> $(id)"
CLASS = "yes\"><script>document.title='run'</script>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Page(HTMLParser):
    """The text of each model's section by name, the commands, and every tag."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self._sections, self.commands = set(), [], [], []
        self._is_command = False
        self.feed(html)
        texts = [" ".join("".join(parts).split()) for parts in self._sections]
        self.sections = {text.split()[0]: text for text in texts}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self._sections += [[]] * (tag == "section")
        self._is_command = tag == "pre"

    def handle_endtag(self, tag):
        self._is_command = False

    def handle_data(self, text):
        self.commands += [text] * self._is_command
        if self._sections:
            self._sections[-1].append(text)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("data") / "data.csv"
    table = churn_table().rename({"months": COLUMN})
    table.with_columns(table["churned"].replace("yes", CLASS)).write_csv(data)
    nightgate("train", data, "--label=churned", "--export", folder / MODEL, "--model=linear")
    shutil.copytree(folder / MODEL, folder / "sound")
    for version in (2, 3):
        models.place(folder / "sound/1", folder / "sound", version)
    models.place(models.logistic(), folder / "broken", 1)
    with Server(folder) as server:
        server.predict("broken", models.rows(300))
        server.predict(MODEL, [{"plan": "pro", COLUMN: 30 + row / 100} for row in range(900)])
        models.place(models.collapsed(), folder / "broken", 2)
        server.wait_for_verdict("broken", 2, "refused")
        eventually(lambda: "drift" in server.alerts(MODEL))
        yield server


@pytest.fixture(scope="module", params=["sent", "in a browser"])
def page(request, server, tmp_path_factory):
    if request.param == "sent":
        return Page(server.get("/").text)
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command = [CHROMIUM, *flags, "--dump-dom", server.url]
    return Page(subprocess.check_output(command, text=True, timeout=180))


def test_the_most_urgent_model_comes_first(page):
    assert list(page.sections) == ["broken", MODEL, "sound"]


def test_a_refusal_says_why_and_what_is_live(page, server):
    text, refused = page.sections["broken"], server.sanity("broken")["versions"][0]
    assert text.startswith("broken Not fine Version 1 is live. The newest, version 2, was refused.")
    assert refused["reason"] in text
    assert "on 300 live rows" in text


def test_drift_names_the_column(page):
    text = page.sections[MODEL]
    assert text.startswith(f"{MODEL} Take a look Version 1 is live. It passed the gate. Drift:")
    assert COLUMN in text.partition("Drift by column")[2]
    assert {"rect", "polyline"} <= page.tags  # The live histogram, and the reference over it.


def test_a_sound_model_lists_versions_from_before_the_server_started(page):
    text = page.sections["sound"]
    assert text.startswith("sound Fine Version 3 is live.")
    assert "Too little data" in text
    assert text.partition("Versions")[2].count("held-out rows") == 3


def test_names_stay_text_and_nothing_is_fetched(page):
    assert f"probabilities[{CLASS}]" in page.sections[MODEL]
    assert not page.tags & {"script", "img", "i"}
    assert {link for link in page.links if link[0] != "#"} == {"data:,", "metrics", "openapi.json"}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_each_request_can_be_pasted_into_a_shell(page):
    answers = [json.loads(subprocess.check_output(line, shell=True)) for line in page.commands]
    assert ["predictions" in answer for answer in answers] == [False, True, True]
    assert answers[0]["model_spec"]["name"] == "broken"  # Nothing is known of its rows.


def test_the_terminal_gives_the_same_answer(page, server):
    base = next(word for word in server.process.args if "models" in word)
    headline = nightgate("status", f"{base}/broken").stdout.splitlines()[0]
    assert "refused" in headline
    assert headline in page.sections["broken"]


def test_it_is_read_only(server):
    assert server.session.post(server.url).status_code in (400, 404, 405)
    assert server.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_model_with_no_version_yet(tmp_path):
    with Server(f"--model_base_path={tmp_path}", "--model_name=new", ready=False) as server:
        sections = eventually(lambda: Page(server.get("/").text).sections)
    assert sections == {"new": "new Not fine Nothing can be served."}
