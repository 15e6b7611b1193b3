import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
NEGATIVE = ("--op", "negative", "--dtype", "float32")
BACKEND = """
    import ctypes, os, signal, time
    import numpy as np

    def negative(x):
        {fault}
        return np.negative(x)

    KERNELS = {{"negative": negative, "positive": np.positive}}
"""


def backend(cli, fault="pass"):
    cli.write("backend.py", BACKEND.format(fault=fault))
    return "--place", "backend.py"


def test_results_have_the_fixed_fields_and_every_selected_pair(cli):
    process = cli("run", *backend(cli), "--op", "negative", "--op", "EXP", "--dtype", "Float32,int8")
    assert process.returncode == 0, process.stderr
    record = cli.record()
    assert (record["format"], record["level"], record["seed"]) == (1, "standard", 0)
    assert list(record["places"]) == ["backend.py"]
    verdicts = {(row["op"], row["dtype"], row["check"]): row["verdict"] for row in record["results"]}
    assert {key[:2] for key in verdicts} == {("negative", "float32"), ("negative", "int8"), ("exp", "float32")}
    assert verdicts["exp", "float32", "output"] == verdicts["negative", "float32", "grad"] == "unsupported"
    assert {verdicts["negative", "int8", check] for check in ("output", "layout", "memory", "fuzz")} == {"pass"}
    fixed = {"place", "op", "dtype", "check", "verdict", "cases", "failed", "elements", "max_ulp", "failures"}
    assert all(fixed <= row.keys() for row in record["results"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--op", "lss"], "the nearest is 'less'"),
        (["--op", "cumsum"], "the nearest is 'cumulative_sum'"),
        (["--place", "array_api_strict"], "give array-api:array_api_strict"),
        (["--dtype", "flaot32"], "the nearest is 'float32'"),
        (["--place", "refrence"], "the nearest is 'reference'"),
        (["--place", "missing.py"], "no such file"),
        (["--place", "array-api:missing"], "No module named 'missing'"),
        (["--op", "exp", "--dtype", "int8"], "nothing ran"),
        (["--case", "exp/float32/output/nonsense"], "nothing ran"),
        (["--place", "array-api:array_api_strict", "--op", "gelu"], "nothing ran"),
        (["--shard", "3/2"], "K from 1 to N"),
        (["--tx", "socket=localhost:1"], "must be ssh=HOST"),
        (["missing_test.py"], "no such file"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(cli, words, message):
    process = cli("run", *words)
    assert process.returncode == 2
    assert message in process.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("KERNELS = {'negativ': abs}", "the nearest is 'negative'"),
        ("KERNELS = {}\nTRAITS = ['flush_subnormals']", "the nearest is 'flushes_subnormals'"),
        ("KERNELS = {}\nGRADS = {}", "looked for in GRADIENTS"),
        ("\nraise RuntimeError('no device')", "RuntimeError at backend.py:2: no device"),
        ("x = 1", "must define KERNELS"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_a_bad_backend_file_is_refused(cli, source, message):
    process = cli("run", "--place", cli.write("backend.py", source))
    assert process.returncode == 2
    assert message in process.stderr


@pytest.mark.parametrize(
    ("fault", "verdict", "message"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGFPE)", "crash", "SIGFPE"),
        ("os.abort()", "crash", "SIGABRT"),
        ("os._exit(0)", "crash", "status 0"),
        ("ctypes.PyDLL(None).sleep(100)", "timeout", "no result after 2 s"),
    ],
)
def test_a_deadly_kernel_costs_its_own_case_alone(cli, fault, verdict, message):
    place = backend(cli, f"if x.shape == (300_007,): {fault}")
    assert cli("run", *place, *NEGATIVE, "--case-timeout", 2).returncode == 1
    (failure,) = cli.failures()
    assert failure["case"] == "negative/float32/output/x=300007/fill=mixed"
    assert (failure["kind"], message in failure["message"]) == (verdict, True)
    verdicts = {row["check"]: row["verdict"] for row in cli.results()}
    assert (verdicts["output"], verdicts["fuzz"]) == (verdict, "pass")


@pytest.mark.parametrize("forkable", [True, False])
def test_every_case_may_crash(cli, forkable):
    place = backend(cli, "ctypes.string_at(0)")
    with (cli.folder / "backend.py").open("a") as file:
        file.write(f"FORKABLE = {forkable}\n")
    selection = [] if forkable else ["--case", "negative/float32/memory"]
    assert cli("run", *place, *NEGATIVE, *selection, "--out", "out").returncode == 1
    rows = [row for row in cli.results("out") if row["cases"]]
    assert all(row["verdict"] == "crash" and row["failed"] == row["cases"] for row in rows)
    assert sum(row["cases"] for row in rows) >= (80 if forkable else 3)


def test_a_failure_shows_its_input_and_reruns_alone(cli):
    process = cli("run", *backend(cli, "if x.size > 16: x = np.nan_to_num(x)"), *NEGATIVE)
    assert process.returncode == 1
    assert "the same values pass at length 1" in process.stdout
    before = cli.record()
    for check in ("output", "fuzz"):
        failure = next(each for each in cli.failures() if f"/{check}/" in each["case"])
        assert shlex.quote(failure["case"]) == failure["case"]
        assert cli(*shlex.split(failure["rerun"])[1:]).returncode == 1
        (again,) = cli.failures("opconform-results/rerun")
        assert (again["case"], again["message"]) == (failure["case"], failure["message"])
    assert cli.record() == before


def test_fuzzing_shrinks_what_the_listed_cases_miss(cli):
    place = backend(cli, "if x.ndim == 1 and 10 <= x.size <= 14: x = x + 1")
    assert cli("run", *place, "--case", "negative/float64", "--level", "exhaustive", "--out", "out").returncode == 1
    (failure,) = cli.failures("out")
    assert "/fuzz/" in failure["case"]
    assert failure["inputs"]["x"]["shape"] == [10]


@pytest.mark.parametrize(("workers", "stop"), [(0, signal.SIGINT), (2, signal.SIGINT), (0, signal.SIGKILL)])
def test_an_interrupted_run_keeps_its_results_and_resumes(cli, workers, stop):
    log = "open('calls', 'a').write(x.dtype.name + ' ')"
    place = backend(cli, f"{log}; x.dtype == 'int8' and os.path.exists('stall') and time.sleep(100)")
    (cli.folder / "stall").touch()
    words = ["run", *place, "--op", "negative", "--dtype", "int8,int16,int32,int64", "--level", "quick", f"-n{workers}"]
    process = subprocess.Popen([sys.executable, "-m", "opconform", *words], cwd=cli.folder, start_new_session=True)
    progress, calls = cli.folder / "opconform-results/progress.jsonl", cli.folder / "calls"
    while not (progress.exists() and "negative/int16" in progress.read_text() and "int8" in calls.read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, stop)
    assert process.wait() != 0
    if stop == signal.SIGINT:
        verdicts = {(row["dtype"], row["verdict"]) for row in cli.results()}
        assert {("int16", "pass"), ("int8", "not_run")} <= verdicts
        assert ("int8", "pass") not in verdicts

    (cli.folder / "stall").unlink()
    calls.unlink()
    assert "seed=0" in cli(*words, "--resume", "--seed", 1).stderr
    assert cli(*words, "--resume").returncode == 0
    assert "int16" not in calls.read_text()
    resumed = cli.results()
    assert cli(*words).returncode == 0
    assert resumed == cli.results()


def test_a_killed_worker_leaves_its_tests_not_run(cli):
    place = backend(cli, "x.dtype == 'int16' and os.kill(os.getppid(), signal.SIGKILL)")
    assert cli("run", *place, "--op", "negative", "--dtype", "int8,int16", "--level", "quick", "-n2").returncode != 0
    assert {row["verdict"] for row in cli.results() if row["dtype"] == "int16"} == {"not_run"}


def test_a_second_hang_is_waited_for_less(cli):
    place = backend(cli, "x.shape in ((16385,), (300_007,)) and time.sleep(100)")
    with (cli.folder / "backend.py").open("a") as file:
        file.write("from opconform.harness import sandbox\nsandbox._SECONDS_AFTER_A_HANG = 0.5\n")
    cli("run", *place, *NEGATIVE, "--case-timeout", 2)
    assert [each["message"] for each in cli.failures()] == ["no result after 2 s", "no result after 0.5 s"]


def test_shards_divide_a_run_and_merge_into_it(cli):
    words = ["run", *backend(cli), "--op", "negative", "--level", "quick", "--dtype", "int8,int16,float32"]
    for out, shard in {"whole": "1/1", "a": "1/2", "b": "2/2"}.items():
        assert cli(*words, "--shard", shard, "--out", out).returncode == 0
    assert not {row["dtype"] for row in cli.results("a")} & {row["dtype"] for row in cli.results("b")}
    assert cli("report", "a", "b", "--out", "merged").returncode == 0
    assert sorted(map(str, cli.results("merged"))) == sorted(map(str, cli.results("whole")))


def test_workers_spread_over_devices(cli):
    cli.write(
        "test_devices.py",
        """
        import numpy as np, opconform

        class Toy:
            def place(device):
                open(f"opened{device}", "w").close()
                return opconform.Place({"negative": np.negative})

        opconform.register_place("toy", Toy)
        opconform.generate_tests(globals(), "negative", opconform.elementwise_cases)
        """,
    )
    assert cli("run", "test_devices.py", "--place", "toy:3,5", "--level", "quick", "-n", 2).returncode == 0
    assert {path.name for path in cli.folder.glob("opened*")} == {"opened3", "opened5"}
    assert list(cli.record()["places"]) == ["toy:3,5"]


@pytest.mark.parametrize("runner", [["-m", "opconform", "run"], ["-m", "pytest"], ["-m", "unittest"]])
def test_a_hand_written_class_passes_and_can_fail(cli, runner):
    source = (EXAMPLES / "test_hand_written.py").read_text()
    assert cli.python(*runner, cli.write("test_right.py", source).name).returncode == 0
    wrong = cli.write("test_wrong.py", source.replace("[True, False, True, False]", "[True, False, False, False]"))
    process = cli.python(*runner, wrong.name)
    assert process.returncode == 1
    assert "the first is out[2]" in process.stdout + process.stderr


def test_a_users_own_crash_or_assertion_is_reported(cli):
    cli.write(
        "test_own.py",
        """
        import ctypes, numpy as np, opconform

        class TestOwn(opconform.OpTest):
            op_type, inputs = "abs", {"X": np.float32([-1])}
            def test_a(self): ctypes.string_at(0)
            def test_b(self): self.check_output(); assert False, "my own assertion"
            def test_c(self): self.check_output()
        """,
    )
    assert cli("run", "test_own.py", "--place", "cpu", "-n", 1).returncode == 1
    problems = {each["source"].rpartition("::")[2]: each["message"] for each in cli.record()["problems"]}
    assert "crashed" in problems["test_a"] and "my own assertion" in problems["test_b"]
    assert [(row["verdict"], row["cases"]) for row in cli.results()] == [("pass", 2)]


def test_pytest_takes_the_same_options(cli):
    words = ["-m", "pytest", "--pyargs", "opconform.suites.arithmetic", *NEGATIVE, "--out", "out", "-q"]
    assert cli.python(*words, "--place=backend.py", *backend(cli)[:0]).returncode == 0
    assert {row["op"] for row in cli.results("out")} == {"negative"}
    assert cli.python(*words, "--place=backend.py", *backend(cli, "x = abs(x)")[:0]).returncode == 1


def test_new_writes_files_that_pass_and_overwrites_nothing(cli):
    assert cli("new", "soft_sign").returncode == 0
    assert cli("run", "test_soft_sign.py", "--level", "quick").returncode == 0
    assert {row["verdict"] for row in cli.results() if row["place"] == "cpu"} == {"pass"}
    assert [cli("new", name).returncode for name in ("soft_sign", "relu", "my-op")] == [2, 2, 2]


def test_ops_lists_the_catalogue(cli):
    ops = {each["name"]: each["dtypes"] for each in json.loads(cli("ops", "--json").stdout)}
    assert len(ops) == 180
    assert ops["erf"] == ["float16", "bfloat16", "float32", "float64"]
    assert cli("ops", "softmax").stdout.startswith("softmax(x, *, axis=-1)\n")


def test_help_imports_nothing_heavy(cli):
    imported = cli.python("-X", "importtime", "-m", "opconform", "--help").stderr
    assert "argparse" in imported and "numpy" not in imported and "pytest" not in imported
