"""Puts a small stored export into any kind of store."""

import shutil
from pathlib import Path

from nightgate_core.versions.locations import open_store
from tests.core.test_stored_formats import STORED

EXPORT = STORED / "model/1"


def publish(base, note="", *, is_refused=False):
    store = open_store(base)
    with store.reserve() as attempt:
        shutil.copytree(EXPORT, attempt.export)
        (attempt.export / "a note #1?%20é.txt").write_text(note)
        store.set_aside(attempt) if is_refused else store.commit(attempt)
    return attempt.number


def note_of(base, number):
    return (open_store(base).locate(number) / "a note #1?%20é.txt").read_text()


def names_under(base):
    if isinstance(base, Path):
        return [path.relative_to(base).as_posix() for path in base.rglob("*") if path.is_file()]
    return list(base.walk())


def write(path, content):
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
