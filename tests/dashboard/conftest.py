"""A real browser, and a server with a model in each state that the dashboard must show."""

import shutil
import string

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from tests.dashboard.browsing import CLASS, COLUMN, MODEL, publish
from tests.dashboard.nights import record_nights, record_outcomes
from tests.support import models
from tests.support.churn import churn_table
from tests.support.command import eventually, nightgate
from tests.support.server import Server


# Playwright keeps an event loop running in this thread, so it must end before other tests start.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Opens an address in a new tab. The options are those of a Playwright context."""
    pages = []

    def visit(url, **options):
        pages.append(page := browser.new_page(**options))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()


@pytest.fixture(scope="module")
def folder(browser, tmp_path_factory):
    folder, data = (
        tmp_path_factory.mktemp("my models"),
        tmp_path_factory.mktemp("data") / "data.csv",
    )
    table = churn_table().rename({"months": COLUMN})
    table.with_columns(table["churned"].replace("yes", CLASS)).write_csv(data)
    nightgate("train", data, "--label=churned", "--export", folder / MODEL, "--model=linear")
    for name in ("failing", "lost", "sound"):
        shutil.copytree(folder / MODEL, folder / name)
    for version in (2, 3):
        models.place(folder / "sound/1", folder / "sound", version)
    for name in ("refused", "promoted"):
        models.place(models.logistic(), folder / name, 1)

    x = np.random.default_rng(0).uniform(0, 25, 3000)
    letters = pl.DataFrame(
        {"x": x, "y": np.array(list(string.ascii_uppercase))[x.round().astype(int)]}
    )
    nearest = lambda x: {"p": tf.nn.softmax(-4 * (x[:, None] - np.arange(26)) ** 2)}  # noqa: E731
    publish(nearest, letters, folder / "letters")

    for name, last_skill in (("steady", 1), ("declining", 0.3)):
        models.place(folder / "sound/1", folder / name, 6)
        record_nights(folder / name, [1, 1, 1, 1, 1, last_skill])
    record_outcomes(folder / "declining")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as server:
        for name in ("refused", "promoted"):
            server.wait_until_live(name, 1)
            server.predict(name, models.rows(300))
            models.place(models.collapsed(), folder / name, 2)
            server.wait_for_verdict(name, 2, "refused")
        for name, version in (
            (MODEL, 1),
            ("letters", 1),
            ("lost", 1),
            ("failing", 1),
            ("sound", 3),
            ("steady", 6),
            ("declining", 6),
        ):
            server.wait_until_live(name, version)
        server.predict("letters", np.linspace(0, 25, 400).tolist())
        server.predict(MODEL, [{"plan": "pro", COLUMN: 1}] * 3000)
        server.predict(MODEL, [{"plan": "pro", COLUMN: 30 + row / 100} for row in range(900)])
        eventually(lambda: "drift" in server.alerts(MODEL))
        yield server
