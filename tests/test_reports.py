"""The terminal, Markdown and JUnit reports, and the commands that write them."""

import io
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from sample_results import FORMAT_1, HOSTILE, HOSTILE_SHOWN, benchmarks, hostile_run, result, run_of

from opconform.cli import main
from opconform.harness.results import SHORT_DTYPES, VERDICTS, Run
from opconform.reports import files, junit, markdown, page, terminal
from opconform.reports.diff import compare_runs
from opconform.reports.digest import Digest

EVERY_VERDICT = run_of(*(result(f"op_{verdict}", verdict) for verdict in VERDICTS))


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def summary(run, capsys):
    terminal.print_summary(run, Path("out"))
    return capsys.readouterr().out


def test_the_matrix_fits_80_columns_and_reads_without_colour(capsys):
    results = [result("sigmoid_cross_entropy", "fail" if d == "float32" else "pass", dtype=d) for d in SHORT_DTYPES]
    heading, row = summary(run_of(*results), capsys).splitlines()[1:3]
    assert len(row) <= len(heading) <= 80
    assert row.split()[1:] == ["."] * 11 + ["F"] + ["."] * 3
    assert row.index("F") == heading.index("f32") + 2


def test_the_worst_kind_comes_first_and_totals_count_every_pair(capsys):
    run = run_of(result("a", "fail", kind="accuracy", failing=range(9)), result("b", "fail"), result("c", "crash"))
    assert re.findall(r"^([A-Z]+) (\w)/", summary(run, capsys), re.M) == [("CRASH", "c"), ("FAIL", "b"), ("FAIL", "a")]
    text = summary(EVERY_VERDICT, capsys)
    assert "7 op x dtype pairs" in text and "14.2%" in text and "known: a slow unit" in text
    assert "op_known/float32" not in text


@pytest.mark.parametrize(
    ("verdicts", "words"),
    [
        ("pass", "conforms"),
        ("pass unsupported", "conforms where it is supported"),
        ("pass known", "conforms, but for known failures"),
        ("pass not_run", "was not checked to the end"),
        ("unsupported", "ran nothing"),
        ("pass timeout", "does not conform"),
    ],
)
def test_nothing_that_did_not_run_is_called_conforming(verdicts, words):
    assert Digest(run_of(*(result(each, each) for each in verdicts.split()))).columns["dev"].standing[1] == words


def test_a_problem_outside_any_case_is_not_called_conforming():
    run = run_of(result(), problems=[{"source": "test_own.py", "message": "AssertionError"}])
    assert Digest(run).columns["dev"].standing[0] != "pass"


def test_reports_stay_bounded_however_much_fails(capsys, monkeypatch):
    monkeypatch.setattr(page, "FAILURE_BYTES", 50_000)

    def sizes(failures):
        run = run_of(*(result(f"op{op}", "fail", failing=range(failures)) for op in range(50)))
        run.problems = [{"source": "s", "message": "line\n" * 1000 + str(number)} for number in range(20 * failures)]
        digest = Digest(run)
        return len(summary(run, capsys)), len(markdown.render(digest)), len(page.render(digest))

    assert all(large < 1.1 * small for small, large in zip(sizes(10), sizes(100), strict=True))


def test_text_stays_text_in_the_terminal(capsys, monkeypatch):
    text = summary(hostile_run(), capsys)
    assert HOSTILE_SHOWN in text and not re.search("[\x00\x1b\u202e]", text)
    monkeypatch.setattr("sys.stdout", ascii_only := io.TextIOWrapper(io.BytesIO(), "ascii"))
    terminal.print_summary(hostile_run(), Path("out"))
    assert rb"\xe9\u4e2d" in ascii_only.buffer.getvalue()


@pytest.mark.parametrize("of_diff", [False, True])
def test_text_stays_text_in_markdown(of_diff):
    run = hostile_run()
    source = markdown.render_diff(compare_runs(run_of(result()), run)) if of_diff else markdown.render(Digest(run))
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text"}
    assert "html_block" not in {block.type for block in blocks}
    assert any(HOSTILE_SHOWN in token.content for token in inline)
    assert any(HOSTILE_SHOWN in block.content for block in blocks if block.type == "fence")


def test_text_stays_text_in_xml():
    root = ElementTree.fromstring(junit.render(Digest(hostile_run())))
    assert root.find("testsuite").get("name") == HOSTILE_SHOWN
    assert HOSTILE_SHOWN in root.find(".//failure").text
    assert root.find(".//img") is None


def test_junit_passes_only_what_passed():
    root = ElementTree.fromstring(junit.render(Digest(EVERY_VERDICT)))
    outcomes = [[child.tag for child in test] for test in root.iter("testcase")]
    assert outcomes == [["error"], ["error"], ["failure"], ["error"], ["skipped"], [], ["skipped"]]
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["7", "1", "3", "2"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_a_bar_on_a_terminal_and_sparse_in_a_log(is_terminal, monkeypatch):
    stream, now = io.StringIO(), 0
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    with terminal.Progress() as progress:
        for now in range(60):
            progress.show(now, 60, 1)
    assert "45 of 60 tests, 1 failing" in stream.getvalue()
    assert ("━" in stream.getvalue()) == is_terminal
    assert is_terminal or len(stream.getvalue().splitlines()) == 3


def test_report_merges_but_never_over_an_input(capsys):
    for name in "ab":
        run_of(result(place=name)).save(Path(name, "results.json"))
    assert main(["report", "a", "b/results.json", "--out", "both"]) == 0
    assert list(Run.load(Path("both")).places) == ["a", "b"]
    assert main(["report", "a", "b", "--out", "b/../a"]) == 0
    assert list(Run.load(Path("a")).places) == ["a"]
    assert "not saved" in capsys.readouterr().out
    assert Path("a/summary.md").read_text() == Path("both/summary.md").read_text()


def test_benchmarks_are_shown_with_or_without_results(capsys):
    benchmarks().save(Path("a/benchmarks.json"))
    assert main(["report", "a"]) == 0
    assert "Speed of cpu" in Path("a/report.html").read_text() and not Path("a/junit.xml").exists()
    files.report(EVERY_VERDICT, Path("a"))
    assert all(words in Path("a/report.html").read_text() for words in ("Speed of cpu", "op_crash"))
    Path("a/benchmarks.json").write_text("{")
    files.report(EVERY_VERDICT, Path("a"))
    assert "benchmarks.json is truncated" in capsys.readouterr().err


def test_exit_statuses(capsys):
    run_of(result()).save(Path("good.json"))
    run_of(result(HOSTILE, "fail"), result()).save(Path("bad.json"))
    assert main(["diff", "good.json", "good.json"]) == 0
    assert main(["diff", "good.json", "bad.json"]) == main(["diff", "good.json", "bad.json", "--markdown"]) == 1
    assert "### Broke (1)" in (shown := capsys.readouterr().out) and "\x1b" not in shown
    assert main(["diff", "good.json", "missing"]) == main(["report", "missing"]) == 2
    assert main(["report", str(FORMAT_1), "--out", "good.json"]) == 2


def test_plain_pytest_leaves_reports_and_its_shards_add_up(cli):
    selection = ["--place", "reference", "--op", "floor", "--dtype", "float32", "--dtype", "int8", "--level", "quick"]
    cli.python("-m", "pytest", "--pyargs", "opconform.suites.rounding", *selection, "--out", "whole")
    assert all(Path("whole", name).exists() for name in (files.HTML, files.MARKDOWN, files.JUNIT))
    for part in "12":
        assert cli("run", *selection, "--shard", f"{part}/2", "--out", part).returncode == 0
    assert main(["report", "1", "2", "--out", "merged"]) == main(["diff", "whole", "merged"]) == 0
    assert Path("merged/summary.md").read_text() == Path("whole/summary.md").read_text()
