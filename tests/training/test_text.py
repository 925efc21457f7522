"""Free text, tags and amounts: which columns have them, and that trainer and export agree."""

import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightgate_core.data.schema import Column
from nightgate_training.export.text import TextFeatures
from nightgate_training.features.encoding import Text
from nightgate_training.preparation.words import MAX_SLOTS, find_amounts, find_words, learn_text
from nightgate_training.tables.inference import guess
from tests.support.models import tf

RANDOM = np.random.default_rng(0)
WORDS = [f"w{number}" for number in range(300)]


def joined(separator, least, most, words=WORDS, rows=500):
    return [
        separator.join(RANDOM.choice(words, RANDOM.integers(least, most + 1))) for _ in range(rows)
    ]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (joined(" ", 3, 30), "text"),
        (joined("", 6, 20, list("这个产品很好不错差太贵了送货快")), "text"),
        (joined("|", 1, 4, WORDS[:20]), "text"),
        (joined(", ", 1, 4, WORDS[:20]), "text"),
        ([f"[{cell}]" for cell in joined(",", 1, 5, list("123456789"))], "text"),
        ([f"{number % 97}kg" for number in range(500)], "text"),
        ([f"{number % 9} sq ft" for number in range(500)], "text"),
        ([f"{number % 6}A" for number in range(500)], "category"),
        (joined(" ", 3, 4, rows=40) * 30, "category"),
        ([f"{number}ville, Land{number % 9}" for number in range(100)] * 5, "category"),
        (joined(" ", 2, 2), None),
        (["[a]", "[a,b]", "[]"] * 50, "text"),
        ([f"+44 20 {number:04} {number * 7:04}" for number in range(500)], None),
        ([f"{20_000_000 + number * 7919}H" for number in range(500)], None),
        ([f"{number:08x}-aaaa-bbbb-cccc" for number in range(500)], None),
    ],
)
def test_which_columns_are_text(cells, kind):
    found = guess("notes", pl.Series(cells))
    assert (None if found.left_out_as else found.column.kind) == kind
    assert guess("notes", pl.Series(cells), is_label=True).column == Column("notes", "category")


@pytest.mark.parametrize(("words", "is_input"), [(3, False), (9, True)])
def test_a_short_phrase_under_a_personal_name_is_left_out(words, is_input):
    assert bool(guess("full_name", pl.Series(joined(" ", words, words))).left_out_as) != is_input


def test_a_vocabulary_has_only_words_that_recur_in_different_texts():
    cells = ["Late, LATE and lost!", "late: C++", "C++ late; Ann", "c++ 很好", "", "好", "好!"]
    cells = pl.Series([*cells, *["Ann again"] * 5])
    text = learn_text(cells, 5)
    assert text == Text(5, ("c++", "late", "好"), 2)
    assert find_words(cells, text)[:5].tolist() == [[6, 6], [6, 5], [5, 6], [5, 7], [0, 0]]


def test_a_text_that_repeats_is_a_group_and_still_an_input(prepared):
    messages = np.array(joined(" ", 4, 12, rows=400))[np.r_[:400, :400]]
    lengths, labels = np.char.str_len(messages), np.char.find(messages, "w10") >= 0
    others = {"length": lengths, "hour": RANDOM.random(800), "churned": labels}
    result = prepared(pl.DataFrame({"message": messages, **others}))
    assert result.features.schema.columns[0] == Column("message", "text")
    assert result.inheritance.group_columns == ("message",)


def test_a_second_reading_leaves_no_rows_of_the_first(prepared):
    homes = np.arange(3000) // 5
    traits, labels = RANDOM.random((2, 600))[:, homes]
    frame = pl.DataFrame({"home": [f"h{n}" for n in homes], "size": traits, "churned": labels})
    result = prepared(frame.with_columns(note=pl.Series(joined(" ", 9, 30, rows=3000))))
    assert result.inheritance.group_columns == ("home",)
    assert result.spool.training_rows + result.spool.gate.rows == 3000


def test_a_long_text_fills_a_bounded_row():
    cells = pl.Series([" ".join(WORDS * 1000)] * 30).str.head(2000)
    assert find_words(cells, learn_text(cells, 1)).shape == (30, MAX_SLOTS)


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["12 kg", "1,200.5 kg", "-3g", "heavy", "1.2.3 kg"], [12, 1200.5, -3, None, None]),
        (["1,5 kg", "1.200,25 kg", "2.000 kg"], [1.5, 1200.25, 2000]),
        ([".5 mg", "1 200 km", "1'200.5 m", "\u22125 °C", "<5 days"], [0.5, 1200, 1200.5, -5, 5]),
        (["0,861 kg", "1,250 kg"], [0.861, 1.25]),
        (["$5", "-€7.5", "EUR -2", "40%"], [5, -7.5, -2, 40]),
    ],
)
def test_the_amount_of_a_text(cells, amounts):
    text, expected = learn_text(pl.Series(cells), 1), np.array(amounts, np.float32)
    np.testing.assert_array_equal(find_amounts(pl.Series(cells), text.decimal_mark), expected)
    np.testing.assert_array_equal(TextFeatures(text, ())(tf.constant(cells))[1][:, 0], expected)


CELLS = st.text("<'\u2212aAbΣ\u03c3İé019 ,.-#|\n\t\u00a0\u2014\u3002好😀", max_size=12).map(
    str.strip
)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(CELLS, min_size=1, max_size=8), st.sampled_from([None, ".", ","]))
def test_the_graph_agrees_with_the_trainer(cells, mark):
    series = pl.Series(cells * 20)
    text = learn_text(series, 1)
    text = Text(1, text.words, text.slots, mark)
    words, amounts = TextFeatures(text, ())(tf.constant(series.to_list()))
    np.testing.assert_array_equal(words, find_words(series, text))
    if mark:
        np.testing.assert_allclose(amounts[:, 0], find_amounts(series, mark), rtol=1e-6)


def test_the_graph_reads_what_only_a_caller_sends():
    read = TextFeatures(Text(1, ("na", "café", "kg"), 2, "."), ("-999",))
    cells = [" NA ", "-999", unicodedata.normalize("NFD", "CAFÉ"), b"\xff 7\xfe kg", "x " * 9999]
    words, amounts = read(tf.constant(cells))
    assert words.numpy().tolist() == [[0, 0], [0, 0], [2, 0], [3, 0], [0, 0]]
    assert np.isnan(amounts.numpy()[[0, 1, 2, 4]]).all()
