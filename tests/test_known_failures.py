import pytest

from opconform.harness.errors import UsageError
from opconform.harness.known import KnownFailures
from opconform.harness.results import Failure, Result

RUN = ("run", "--place", "backend.py", "--op", "negative", "--dtype", "float32,int8", "--level", "quick")
ENTRY = '[[known]]\ncase = "negative/float32"\nreason = "ticket 12"\n'


def backend(cli, expression):
    cli.write("backend.py", f"import numpy as np\nKERNELS = {{'negative': lambda x: np.asarray({expression})}}")


def test_a_written_file_gates_on_regressions_and_on_fixes(cli):
    backend(cli, "0 - x")  # loses the sign of zero
    assert cli(*RUN).returncode == 1
    assert cli("known-failures", "opconform-results", "known.toml").returncode == 0
    gated = (*RUN, "--known-failures", "known.toml")
    assert cli(*gated).returncode == 0
    assert {row["verdict"] for row in cli.results() if row["failures"]} == {"known"}
    assert (
        cli.python(
            "-m", "pytest", "--pyargs", "opconform.suites.arithmetic", *gated[3:], "--place=backend.py"
        ).returncode
        == 0
    )

    backend(cli, "1 - x")
    assert cli(*gated).returncode == 1

    backend(cli, "-x")
    process = cli(*gated)
    assert process.returncode == 1
    assert "no longer fails" in process.stdout
    assert cli(*RUN[:5], "--dtype", "int8", "--known-failures", "known.toml").returncode == 0  # its cases did not run


def test_adding_to_a_file_keeps_what_the_user_wrote(cli):
    backend(cli, "1 - x")
    cli(*RUN)
    path = cli.write("known.toml", f"# ours\n{ENTRY}")
    cli("known-failures", "opconform-results", "known.toml")
    once = path.read_text()
    assert once.startswith(f"# ours\n{ENTRY}") and "negative/int8" in once and "negative/float32/" not in once
    cli("known-failures", "opconform-results", "known.toml")
    assert path.read_text() == once


@pytest.mark.parametrize(
    ("entry", "verdict"),
    [
        ('case = "exp"', "known"),
        ('case = "exp/*/output"', "known"),
        ('case = ["log", "exp/float32/output/x=3"]', "known"),
        ('case = "*"\nplace = "torch:*"\nkind = "Accuracy"', "known"),
        ('case = "ex"', "fail"),
        ('case = "exp/float64"', "fail"),
        ('case = "exp"\nkind = "crash"', "fail"),
        ('case = "exp"\nplace = "jax:cpu"', "fail"),
    ],
)
@pytest.mark.parametrize("save", [str.encode, lambda text: f"\n\n{text}".replace("\n", "\r\n").encode("utf-8-sig")])
def test_patterns(tmp_path, entry, verdict, save):
    (path := tmp_path / "known.toml").write_bytes(save(f'[[known]]\nReason = "why"\n{entry}\n'))
    failures = [Failure("exp/float32/output/x=3/fill=wide", "accuracy", "")]
    result = Result("torch:cpu", "exp", "float32", "output", "fail", failures=failures)
    KnownFailures(path).excuse(result)
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRY + "[[known]]\ncase = \n", "line 5"),
        (ENTRY + '\n[[known]]\ncase = "exp"\n', ":5: this entry has no reason"),
        (ENTRY + 'kind = "acuracy"\n', ":4: unknown kind 'acuracy'; the nearest is 'accuracy'"),
        (ENTRY + 'plaec = "cpu"\n', ":4: unknown key 'plaec'; the nearest is 'place'"),
        ('[[known]]\nreason = "r"\ncase = 3\n', ":3: case=3 must be text"),
        ('\n[known]\ncase = "exp"\n', ":2: each entry starts with"),
        ("format = 2\n", "upgrade opconform"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, text, message):
    (path := tmp_path / "known.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        KnownFailures(path)


def test_a_fix_is_no_regression_and_its_entry_can_be_pruned(cli):
    backend(cli, "0 - x")
    cli(*RUN, "--out", "old")
    kept = '\n# about the next one\n[[known]]\ncase = "exp"\nreason = "untested here"\n'
    path = cli.write("known.toml", f'format = 1\n\n{ENTRY}level = "quick"\nplace = "./backend.py"\n{kept}')
    assert cli(*RUN, "--known-failures", path).returncode == 0
    backend(cli, "-x")
    assert cli(*RUN, "--known-failures", path, "--out", "new").returncode == 1
    assert cli("diff", "old", "new").returncode == 0
    assert "1 removed" in cli("known-failures", "new", path, "--prune").stdout
    assert path.read_text() == f"format = 1\n{kept}"
