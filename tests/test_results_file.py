"""The results and benchmarks files: what opens, and how the rest is refused."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sample_results import FORMAT_1, benchmarks, hostile_run, result, run_of

from opconform.harness.benchmarks import Benchmarks
from opconform.harness.errors import UsageError
from opconform.harness.results import Run
from opconform.reports.diff import compare_runs
from opconform.reports.files import write_reports
from opconform.reports.merge import merge_runs
from opconform.reports.terminal import print_diff, print_summary

ROW = {"place": "p", "op": "exp", "dtype": "float32", "check": "output", "verdict": "pass"}


def document(row=None, **more):
    return json.dumps({"format": 1, "results": [ROW | (row or {})]} | more)


def test_format_1_always_opens(tmp_path):
    run = Run.load(FORMAT_1)
    assert {each.verdict for each in run.results} == {"pass", "fail", "crash", "known", "unsupported"}
    write_reports(tmp_path, run)
    assert "maximum" in (tmp_path / "summary.md").read_text()


def test_a_run_survives_its_file(tmp_path):
    hostile_run().save(tmp_path / "results.json")
    assert Run.load(tmp_path) == hostile_run()


def test_a_bom_crlf_nulls_and_later_fields_are_read(tmp_path):
    text = json.dumps(json.loads(document({"later": 1, "max_ulp": None}, later={})), indent=1)
    (tmp_path / "results.json").write_bytes(f"\n{text}\n".replace("\n", "\r\n").encode("utf-8-sig"))
    assert Run.load(tmp_path).results[0].verdict == "pass"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document()[:-9], "truncated"),
        ("", "truncated"),
        pytest.param("[" * 100_000, "not JSON", id="nested"),
        ("[1]", "not an opconform results file"),
        ('{"results": []}', "not an opconform results file"),
        ('{"format": 1, "timings": []}', "not an opconform results file"),
        ('{"format": 2}', "upgrade opconform"),
        (document({"cases": "9"}), r"results\[0\].cases is '9', not an integer"),
        (document({"cases": -1}), "out of range"),
        (document({"max_ulp": float("nan")}), "not a finite number"),
        (document({"verdict": "fine"}), "verdict='fine'"),
        (document({"op": None}), r"results\[0\] has no op"),
        (document({"failures": [{"case": "c", "kind": 3}]}), r"failures\[0\].kind is 3"),
        (document({"error_curve": [[1.0]]}), "error_curve"),
        (document(places={"p": {"traits": 3}}), "traits=3"),
        (document(problems=[{}]), "without a source"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        Run.load(tmp_path)


def containers(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from containers(value[key])


VALUES = st.sampled_from(
    [None, True, -1, 0, 10**400, 1e308, float("inf"), "", "\n", "fail", [], [0], [[]], {}, {"a": 1}]
)


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(data=st.data(), value=VALUES)
def test_any_damage_is_refused_or_reported_without_a_traceback(tmp_path, data, value):
    good = run_of(
        result(verdict="fail", max_ulp=1.0, error_curve=[[1, 1]], tolerances=["t"]), traits=["t"], shard="1/2"
    )
    good.problems, good.environment = [{"source": "s", "message": "m"}], {"started": "now"}
    good.save(tmp_path / "results.json")
    benchmarks().save(tmp_path / "benchmarks.json")
    path = tmp_path / data.draw(st.sampled_from(["results.json", "benchmarks.json"]))
    content = json.loads(path.read_text())
    places = list(containers(content))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    container[key] = value
    path.write_text(json.dumps(content))
    try:
        run, timed = Run.load(tmp_path), Benchmarks.load(tmp_path)
    except UsageError as error:
        assert str(path) in str(error)
        return
    merged = merge_runs([good, run])
    write_reports(tmp_path, merged, [timed])
    merged.save(tmp_path / "merged.json")
    print_summary(run, tmp_path)
    if run.places.keys() == {each.place for each in run.results}:
        print_diff(compare_runs(good, run))


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    run_of(result()).save(tmp_path / "results.json")

    def disk_fills(path, content):
        path.write_text("{")
        raise OSError

    monkeypatch.setattr(Path, "write_bytes", disk_fills)
    with pytest.raises(OSError):
        hostile_run().save(tmp_path / "results.json")
    assert Run.load(tmp_path) == run_of(result())
    assert len(list(tmp_path.iterdir())) == 1


def test_benchmarks_compare_the_subject_with_the_fastest_other(tmp_path):
    benchmarks().save(tmp_path / "benchmarks.json")
    timed = Benchmarks.load(tmp_path)
    assert timed == benchmarks()
    assert list(map(timed.speedup, timed.timings)) == pytest.approx([8, 0.5, 2, None])
    assert timed.mean_speedup() == pytest.approx(2)
    assert timed.mean_speedup_by("elements") == pytest.approx({100: 8, 10**6: 1})
    assert timed.mean_speedup_by("family") == pytest.approx({"arithmetic": 2, "elementary": 2})
    assert timed.worst_cases(2) == timed.worst_cases(min_elements=101) == timed.timings[1:3]
    assert timed.bandwidth_share_by_family() == pytest.approx({"arithmetic": 0.6, "elementary": 0.8})
