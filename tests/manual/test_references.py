"""The manual points only at things that exist."""

import re

import pytest

from tests.manual.reader import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_alert_has_advice():
    source = "".join(path.read_text() for path in ROOT.glob("serving/**/*.py"))
    kinds = re.findall(r'alerts\.update\(\s*"(\w+)"', source)
    rules = re.findall(r"alert: (\w+)", (ROOT / "docker/prometheus/alerts.yaml").read_text())
    advised = re.findall(r"(?m)^\| `(\w+)`", (ROOT / "docs/alerts.md").read_text())
    assert set(advised) == {*kinds, *rules}
