"""An export's graph, the table reader and `Spellings` give every text one meaning."""

import datetime
import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.values import MISSING_SPELLINGS, UNKNOWN, Spellings
from nightgate_training.export.categories import CategoryIds
from nightgate_training.export.raw_inputs import RawInputs
from nightgate_training.features.dates import calendar_features
from nightgate_training.features.encoding import Features, Vocabulary
from nightgate_training.preparation.categories import Codes
from nightgate_training.tables import dates
from tests.support.models import tf


def features(columns, categories=(), missing=()):
    vocabularies = []
    for names in categories:
        vocabularies.append(Vocabulary(vocabularies[-1].end_id if vocabularies else 0, names))
    schema = Schema(tuple(columns), "regression", ("y",))
    return Features(schema, (), tuple(vocabularies), (), (), (*MISSING_SPELLINGS, *missing))


def category_features(*categories):
    return features([Column(f"c{i}", "category") for i in range(len(categories))], categories)


@pytest.mark.parametrize(
    ("categories", "meanings"),
    [
        (("Oslo", "Zürich"), {"OSLO": "Oslo", "oSLo\u00a0": "Oslo", "ZU\u0308RICH": "Zürich"}),
        (("Straße", "Москва"), {"STRASSE": "Straße", "мОСКВА": "Москва", "Bern": None}),
        (("aa", "Aa", "AA"), {" Aa ": "Aa", "AA": "AA", "aA": "aa"}),
        (("True", "False"), {"1": "True", "0.0": "False", "t": "True", "No": "False"}),
        (("t", "f", "unknown"), {"true": "t", "0": "f", "YES": "t"}),
        (("1", ""), {"true": "1", "false": None, "NA": ""}),
        (("F", "M"), {"false": None, "0": None, "f": "F"}),
        (("007", "7.5", "-3.0"), {"7": "007", "7.0": "007", "7.50": "7.5", "-3": "-3.0"}),
        (("007", "7", "1.1", "1.10"), {"007 ": "007", "07": "7", "1.10": "1.10", "70": None}),
        (("1234567890123456789",), {"1234567890123456788": None}),
        (("ZA", "NA", ""), {"NA": "NA", "na": "NA", "null": ""}),
        (("Na", "K", ""), {" Na": "Na", " NA": ""}),
    ],
)
def test_the_category_that_a_text_stands_for(categories, meanings):
    expected = [
        categories.index(name) if name is not None else UNKNOWN for name in meanings.values()
    ]
    assert list(map(Spellings(categories, MISSING_SPELLINGS).place, meanings)) == expected
    ids = CategoryIds(category_features(categories))(tf.constant(list(meanings))[:, None])
    assert (ids.numpy()[:, 0] - 1).tolist() == expected


WORDS = st.text("aAnNtT017.- éÉßΣ\u00a0\u0301", max_size=4) | st.sampled_from(
    ["true", "No", "NULL"]
)
CELLS = WORDS.map(lambda word: unicodedata.normalize("NFC", word.strip()))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=8), min_size=1, max_size=3),
    st.lists(WORDS, max_size=20),
)
def test_the_graph_agrees_with_the_definition_and_the_trainer(columns, others):
    coders = [Codes() for _ in columns]
    codes = [c.encode(pl.Series(cells))[0] for c, cells in zip(coders, columns, strict=True)]
    learned = category_features(*(tuple(coder.names[1:]) for coder in coders))
    texts = [*(cell for cells in columns for cell in cells), *others]
    ids = CategoryIds(learned)(tf.constant([[text] * len(columns) for text in texts])).numpy()
    for index, vocabulary in enumerate(learned.vocabularies):
        places = dict(zip(texts, ids[:, index] - vocabulary.first_id - 1, strict=True))
        spellings = Spellings(vocabulary.categories, MISSING_SPELLINGS)
        assert places == {text: spellings.place(text) for text in texts}
        if not spellings.needs_exact_match:
            assert [places[cell] + 1 for cell in columns[index]] == codes[index].tolist()


def test_the_lookup_grows_in_line_with_the_columns():
    def size(columns):
        names = (tuple(f"{column}-{n}" for n in range(20)) for column in range(columns))
        with tf.Graph().as_default() as graph:
            CategoryIds(category_features(*names))
        return graph.as_graph_def().ByteSize()

    assert size(400) < 11 * size(40)


def spellings_of(moment, digits):
    offset = datetime.timezone(datetime.timedelta(minutes=15 * (moment.second - 20)))
    zoned = moment.replace(tzinfo=offset)
    texts = [str(moment.date()), str(moment), moment.isoformat(timespec="minutes")]
    texts += [zoned.isoformat(), zoned.isoformat(timespec="minutes"), f"{moment.isoformat()}Z"]
    texts += [f"{moment.isoformat()}{ending}" for ending in ("-03", "+0530", " UTC")]
    if digits and moment.year > 1973:
        seconds = int(zoned.timestamp())
        texts += [f"{zoned:%Y%m%d}", f"{zoned:%Y%m%d%H%M%S}", f"{zoned:%Y%m%dT%H%M%z}"]
        texts += [str(seconds), f"{seconds}.5", f"{seconds}999", repr(seconds * 1e9)]
    return texts


def test_the_graph_reads_dates_as_the_reader_does():
    random = np.random.default_rng(0)
    seconds = [*random.integers(-3e9, 4e9, 1500), *range(1711843200, 1711854000, 451), 951782400]
    start = datetime.datetime(1970, 1, 1)
    moments = [start + datetime.timedelta(seconds=int(s)) for s in seconds]
    moments += [datetime.datetime(1601, 3, 1), datetime.datetime(2024, 2, 29, 1, 2, 3, 456)]
    conventions = [(None, False), ("Europe/Berlin", True), ("+05:30", False), (None, False)]
    columns = [Column(f"d{i}", "date", zone=z, digits=d) for i, (z, d) in enumerate(conventions)]
    texts = [[t for m in moments for t in spellings_of(m, c.digits)][-12_000:] for c in columns]
    found = RawInputs(features(columns))(None, tf.constant(np.array(texts, object).T))[0]
    for column, cells, numbers in zip(columns, texts, np.hsplit(found.numpy(), 4), strict=True):
        read = dates.as_dates(pl.Series(cells), "dmy", column.zone)
        clocks = np.array(read.to_list(), "datetime64[s]")
        days, seconds = np.divmod(clocks.astype(np.int64), 86_400)
        day_of_month = days - clocks.astype("datetime64[M]").astype("datetime64[D]").astype(int) + 1
        expected = calendar_features(*np.float32([days, seconds, day_of_month]), np)
        np.testing.assert_allclose(numbers, np.column_stack(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin"])
@pytest.mark.parametrize("digits", [False, True])
def test_missing_dates_and_text_that_is_no_date(zone, digits):
    columns = [Column(name, "date", zone=zone, digits=digits) for name in ("a", "b")]
    read = RawInputs(features(columns, missing=("-999", "99999999", "1900-01-01")))
    missing = ["", " NA", "0", "-999.0", "99999999", "1900-01-01T00:00:00Z", "0000-00-00"]
    assert np.isnan(read(None, tf.constant([[text, text] for text in missing]))[0]).all()
    for text in ("20240230", "2100-02-29", "2024-01-31T24:00", "2024-01-31T09:30+25:00", "45322"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Input b must be"):
            read(None, tf.constant([["2024-01-31", text]]))
