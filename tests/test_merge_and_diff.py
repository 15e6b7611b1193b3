"""Putting runs together, and telling them apart."""

import pytest
from sample_results import result, run_of

from opconform.harness.errors import UsageError
from opconform.reports.diff import compare_runs
from opconform.reports.digest import Digest
from opconform.reports.merge import merge_runs


def cases(*runs):
    return {name: column.total("cases") for name, column in Digest(merge_runs(runs)).columns.items()}


def test_shards_join_even_across_machines_and_within_a_pair():
    first = run_of(result("exp"), result("log"), shard="1/2", hardware="A")
    second = run_of(result("sin"), result("log"), shard="2/2", hardware="B")
    assert cases(first, second) == cases(first, second, first) == {"dev": 40}
    whole = merge_runs([first, second])
    assert cases(whole, second) == cases(first, whole) == {"dev": 40}
    assert whole.places["dev"]["hardware"] == "A | B"


def test_a_missing_shard_is_no_pass():
    shards = [run_of(result(op), shard=f"{number}/3") for number, op in enumerate(("exp", "log", "sin"), 1)]
    standings = [Digest(merge_runs(shards[:count])).columns["dev"].standing[0] for count in (1, 2, 3)]
    assert standings == ["not_run", "not_run", "pass"]


def test_what_two_files_both_hold_counts_once():
    problems = [{"source": "s", "message": "m"}]
    runs = [run_of(result("exp", "fail"), result(op), problems=problems) for op in ("log", "sin")]
    assert cases(*runs) == {"dev": 30}
    assert merge_runs(runs).problems == problems


def test_a_finished_pair_replaces_one_that_did_not_run():
    runs = [run_of(result(verdict="not_run")), run_of(result())]
    assert merge_runs(runs).results == merge_runs(runs[::-1]).results == [result()]


@pytest.mark.parametrize(
    ("other", "labels"),
    [
        (run_of(result(place="other")), ["dev", "other"]),
        (run_of(result("log"), version="2"), ["dev (1)", "dev (2)"]),
        (run_of(result(), seed=7, hardware="A"), ["dev (seed 0)", "dev (seed 7)"]),
        (run_of(result(), hardware="B"), ["dev (A)", "dev (B)"]),
        (run_of(result(verdict="fail"), hardware="A"), ["dev (run 1)", "dev (run 2)"]),
    ],
)
def test_different_places_and_runs_stay_apart(other, labels):
    first = run_of(result(), hardware="A")
    assert cases(first, other) == cases(merge_runs([first, other]), other) == dict.fromkeys(labels, 10)


@pytest.mark.parametrize(
    ("old", "new", "heading", "regressed"),
    [
        ({}, {}, None, False),
        ({}, {"verdict": "fail"}, "Broke", True),
        ({"verdict": "known"}, {"verdict": "fail"}, "Broke", True),
        ({"verdict": "unsupported"}, {"verdict": "crash"}, "Broke", True),
        ({"verdict": "fail"}, {"verdict": "crash"}, "Broke", True),
        ({"verdict": "fail"}, {"verdict": "fail", "failing": [1]}, "Broke", True),
        ({"verdict": "fail"}, {"verdict": "fail"}, None, False),
        ({"verdict": "fail", "failed": 5}, {"verdict": "fail", "failed": 6}, "Broke", True),
        ({"verdict": "fail", "check": "fuzz"}, {"verdict": "fail", "check": "fuzz", "failing": [1]}, None, False),
        ({"verdict": "fail", "failing": [0, 1]}, {"verdict": "fail"}, "Fixed", False),
        ({"verdict": "fail"}, {}, "Fixed", False),
        ({"verdict": "known"}, {}, "Fixed", False),
        ({"verdict": "fail"}, {"verdict": "known"}, "Now known", False),
        ({}, {"verdict": "unsupported"}, "Lost support", True),
        ({"verdict": "fail"}, {"verdict": "unsupported"}, "Lost support", True),
        ({}, {"cases": 6, "unsupported": 4}, "Lost support", True),
        ({"verdict": "unsupported"}, {}, "Gained support", False),
        ({"verdict": "fail"}, {"verdict": "not_run"}, "No longer checked", True),
        ({"max_ulp": 0.9}, {"max_ulp": 2.0}, "Less accurate", True),
        ({}, {"max_ulp": 1.0}, "Less accurate", True),
        ({}, {"max_ulp": 0.51}, None, False),
        ({"max_ulp": 100.0}, {"max_ulp": 101.0}, None, False),
        ({"max_ulp": 2.0}, {}, "More accurate", False),
    ],
)
def test_each_change_has_its_heading(old, new, heading, regressed):
    diff = compare_runs(run_of(result(**old)), run_of(result(**new)))
    assert [change.heading for change in diff.changes] == [heading] * bool(heading)
    assert diff.regressions == regressed


def test_a_lost_gradient_pair_or_place_is_a_regression():
    old = run_of(result(), result(check="grad"), result("log"), result(place="other"))
    diff = compare_runs(old, run_of(result(), result(check="grad", verdict="unsupported")))
    assert [change[:3] for change in diff.changes] == [
        ("Lost support", "dev", "exp"),
        ("No longer checked", "dev", "log"),
        ("No longer checked", "other", "exp"),
    ]


def test_a_failure_is_not_hidden_by_a_check_that_did_not_run():
    new = run_of(result(verdict="not_run"), result(check="layout", verdict="fail"))
    assert {change.heading for change in compare_runs(run_of(result()), new).changes} == {"Broke", "No longer checked"}


@pytest.mark.parametrize("difference", [{"seed": 1}, {"traits": ["nondeterministic:exp"]}])
def test_errors_that_would_not_repeat_are_not_compared(difference):
    diff = compare_runs(run_of(result(max_ulp=1.0)), run_of(result(max_ulp=3.0), **difference))
    assert not diff.changes and diff.notes


def test_only_a_new_problem_is_a_regression():
    clean, troubled = run_of(result()), run_of(result(), problems=[{"source": "s", "message": "m"}])
    assert [compare_runs(old, troubled).regressions for old in (clean, troubled)] == [1, 0]


def test_places_pair_up_by_name_unless_there_is_one_of_each():
    assert compare_runs(run_of(result(place="a")), run_of(result(place="b", verdict="fail"))).regressions == 1
    with pytest.raises(UsageError, match="share no place"):
        compare_runs(run_of(result(place="a"), result(place="b")), run_of(result(place="c")))
    with pytest.raises(UsageError, match="nothing to compare"):
        compare_runs(run_of(), run_of())
