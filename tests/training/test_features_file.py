"""The features file in an export outlives the release that wrote it."""

import json

import msgspec
import pytest

from nightgate_core.data.schema import Column, Schema
from nightgate_training.features.encoding import (
    FEATURES_FILE,
    FORMAT,
    Features,
    Vocabulary,
    read_features,
)

# As release 0.1.0 wrote it.
UNNUMBERED = {
    "schema": {
        "columns": [{"name": "a", "kind": "category"}],
        "task": "regression",
        "labels": ["y"],
        "classes": [],
    },
    "numbers": [],
    "vocabularies": [{"first_id": 0, "categories": ["yes"]}],
    "targets": [],
    "class_shares": [],
    "missing_words": [""],
    "synonyms": [["true", "yes"]],
}
SCHEMA = Schema((Column("a", "category"),), "regression", ("y",))
FEATURES = Features(SCHEMA, (), (Vocabulary(0, ("yes",)),), (), (), ("",))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            json.dumps(UNNUMBERED).encode(),
            msgspec.structs.replace(FEATURES, synonyms=(("true", "yes"),), format=1),
        ),
        (msgspec.json.encode(FEATURES), FEATURES),
        (json.dumps(UNNUMBERED | {"format": FORMAT + 1}).encode(), None),
        (b"[]", None),
    ],
)
def test_each_format_is_read_or_left_alone(tmp_path, content, expected):
    (tmp_path / FEATURES_FILE).parent.mkdir()
    (tmp_path / FEATURES_FILE).write_bytes(content)
    assert read_features(tmp_path) == expected
