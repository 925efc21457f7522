"""The version policy as a table of cases, with no disk, clock or server.

A version is written as its number and some marks: `?` has not been described, `.` is described and
not loaded, `!` failed to load, `t` was refused by the trainer, `h` is held, and `-` is loaded but
no longer in the store. With none of `?.!`, it is loaded.
"""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightgate_core.versions.decisions import Decision, Decisions
from nightgate_core.versions.policy import Facts, Selection, Situation, choose, fallbacks
from nightgate_core.versions.verdict import Finding

PEOPLE = {"promoted", "pinned", "unpinned", "rollback"}
CHECKS = {"refused": "finite", "rolled_back": "finite", "disagreed": "relation"}
ACTIONS = {"rollback": "rolled_back", "disagreed": "refused"}


def situation(versions, decided="", live=None, sanity="enforce", now=None, **selection):
    listed, facts = [], {}
    for number, marks in ((int(n), m) for n, m in re.findall(r"(\d+)(\S*)", versions)):
        listed += [number] * ("-" not in marks)
        if "?" not in marks:
            load = "failed" if "!" in marks else "untried" if "." in marks else "loaded"
            facts[number] = Facts("d", load, "t" in marks, "h" in marks)
    decisions = [
        Decision(
            action=ACTIONS.get(word, word),
            version=int(number),
            digest="other" if other else "d",
            reason="",
            findings=(Finding(CHECKS[word], "refused", ""),) if word in CHECKS else (),
            person="root" if word in PEOPLE else None,
            time=time,
        )
        for time, (word, number, other) in enumerate(re.findall(r"(\w+) (\d+)(\*?)", decided))
    ]
    chosen = Selection(**selection)
    return Situation(listed, facts, Decisions(decisions), chosen, sanity, live, now or {})


# The situation, then what is live, what is served and what is to be looked at next.
CASES = {
    "an empty store": (situation(""), None, [], []),
    "only the newest is looked at": (situation("3? 2? 1?"), None, [], [3]),
    "the newest is served": (situation("3 2? 1?"), 3, [3], []),
    "a comparison is not served at start-up": (situation("3. 2 1?"), None, [], [3]),
    "the live one stays while the next loads": (situation("3. 2 1", live=2), 2, [2], [3]),
    "and gives way once it has": (situation("3 2 1", live=2), 3, [3], []),
    "only the newest of two arrivals": (situation("4? 3? 2", live=2), 2, [2], [4]),
    "an unloadable newest": (situation("3! 2 1?", live=2), 2, [2], []),
    "an unloadable newest at start-up": (situation("3! 2? 1?"), None, [], [2]),
    "refused by the trainer": (situation("3.t 2", live=2), 2, [2], []),
    "refused by a server": (situation("3. 2", "refused 3", live=2), 2, [2], []),
    "a decision about other files": (situation("3. 2", "refused 3*", live=2), 2, [2], [3]),
    "held": (situation("3.h 2", live=2), 2, [2], []),
    "a hold is each server's own": (situation("3. 2", "held 3", live=2), 2, [2], [3]),
    "promoted over a hold": (situation("3.h 2", "promoted 3", live=2), 2, [2], [3]),
    "promoted over the trainer": (situation("3t 2", "promoted 3", live=2), 3, [3], []),
    "a rollback": (situation("3 2 1?", "rollback 3", live=3), 2, [2], []),
    "a rollback that has to load": (situation("3 2. 1?", "rollback 3", live=3), 3, [3], [2]),
    "a rollback behind a slow load": (situation("4. 3 2.", "rollback 3", live=3), 3, [3], [4, 2]),
    "a stopgap for a rollback": (situation("3 2. 1", "rollback 3", live=3), 1, [1], [2]),
    "a rollback past two": (
        situation("3 2. 1", "rolled_back 3, rolled_back 2", live=3),
        1,
        [1],
        [],
    ),
    "a rollback with the store lost": (situation("3- 2-", "rolled_back 3", live=3), 2, [2], []),
    "a rollback to a deleted version": (situation("3 2-", "rolled_back 3", live=3), 2, [2], []),
    "the last one left stays": (situation("3 2!", "rolled_back 3", live=3), 3, [3], []),
    "disagreement causes no outage": (situation("3. 2!", "disagreed 3"), None, [], [3]),
    "nor does a hold": (situation("3h 2!"), 3, [3], []),
    "a certain fault is not started on": (situation("3. 2!", "refused 3"), None, [], []),
    "nor is what a person took out": (situation("3.", "rollback 3"), None, [], []),
    "the newest was deleted": (situation("3- 2", live=3), 2, [2], []),
    "the only sound one was deleted": (situation("3. 2-", "refused 3", live=2), 2, [2], []),
    "the store is lost": (situation("3- 2-", live=3), 3, [3], []),
    "warn serves what servers refused": (situation("3t 2", "refused 3", 2, "warn"), 3, [3], []),
    "warn obeys people": (situation("3 2", "rollback 3", 3, "warn"), 2, [2], []),
    "a pin": (situation("3? 2 1", "pinned 1", live=2), 1, [1], []),
    "a pin that has to load": (situation("3 2? 1?", "pinned 1", live=3), 3, [3], [1]),
    "a pin outweighs a refusal": (situation("3 2", "refused 3, pinned 3", live=2), 3, [3], []),
    "a pin on other files": (situation("2 1.", "pinned 1*", live=2), 2, [2], []),
    "a pin that does not load": (situation("2? 1!", "pinned 1"), None, [], [2]),
    "unpinned": (situation("2 1", "pinned 1, unpinned 1", live=1), 2, [2], []),
    "the latest two": (situation("4 3! 2 1?", live=4, latest=2), 4, [4, 2], []),
    "all": (situation("3 2.t 1?", live=3, latest=None), 3, [3], [1]),
    "specific": (situation("3? 2 1", "refused 2", specific=(1, 2, 9)), 2, [2, 1], []),
    "specific, and deleted": (situation("3? 2-", live=2, specific=(2,)), None, [], []),
    "a label keeps an old one": (situation("3 2? 1", labels={"a": 1}), 3, [3, 1], []),
    "a label does not make it live": (
        situation("3 2", "rollback 3", live=3, labels={"a": 3}),
        2,
        [3, 2],
        [],
    ),
}


@pytest.mark.parametrize(("given", "live", "served", "pending"), CASES.values(), ids=CASES)
def test_the_choice(given, live, served, pending):
    choice = choose(given)
    assert (choice.live, list(choice.served), list(choice.pending)) == (live, served, pending)


def test_a_label_moves_once_its_new_version_is_served():
    def labels(versions):
        choice = choose(situation(versions, live=3, now={"a": 1}, labels={"a": 2}))
        return choice.labels, choice.served

    assert labels("3 2. 1") == ({"a": 1}, (3, 1))
    assert labels("3 2 1") == ({"a": 2}, (3, 2))


def test_a_blocked_version_is_overruled_only_if_it_is_there_to_stay():
    assert choose(situation("2 1!", "rolled_back 2", live=2)).overruled == {2}
    assert choose(situation("2 1", "rolled_back 2, pinned 2", live=2)).overruled == {2}
    assert choose(situation("2 1.", "rolled_back 2", live=2)).overruled == set()


def test_fallbacks_pass_over_what_is_blocked_or_does_not_load():
    given = situation("7 6 5! 4.t 3. 2? 1-", "rolled_back 6")
    assert list(fallbacks(given, 7)) == [3, 2, 1]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from(["", "?", ".", "!", ".t", ".h", "-"]), min_size=1, max_size=6),
    st.lists(st.tuples(st.sampled_from([*PEOPLE, *CHECKS]), st.integers(1, 7)), max_size=4),
    st.integers(0, 6),
    st.sampled_from([1, 2, None]),
)
def test_whatever_happens_something_loaded_goes_on_answering(marks, decided, place, latest):
    marks.insert(place := min(place, len(marks)), "")
    versions = " ".join(f"{len(marks) - at}{mark}" for at, mark in enumerate(marks))
    words = ", ".join(f"{word} {number}" for word, number in decided)
    given = situation(versions, words, live=len(marks) - place, latest=latest)
    choice = choose(given)
    assert choice.live in choice.served
    assert all(given.load_of(number) == "loaded" for number in choice.served)
    if given.is_blocked(choice.live) and choice.live != given.pinned:
        assert all(map(given.is_blocked, given.loaded))
