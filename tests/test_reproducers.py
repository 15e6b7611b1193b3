"""A failure's script stands alone, fails while the fault is there, and passes once it is gone."""

from pathlib import Path

import numpy as np
import pytest

from opconform.harness import fills
from opconform.harness.compare import same_values
from opconform.harness.dtypes import ALL
from opconform.harness.memory import VIEWS, lay_out
from opconform.harness.source import DEFINITIONS, array_source

BACKEND = """
import os, signal
import numpy as np

FAULTY = not os.path.exists("fixed")

def negative(x):  # only in a vector loop
    return np.where(x == 3, x, -x) if FAULTY and x.size >= 64 else -x

def positive(x):
    return x.ravel("K").reshape(x.shape).copy() if FAULTY else x.copy()

def square(x):
    if FAULTY and (x == 100).any():
        os.kill(os.getpid(), signal.SIGFPE)
    return x * x

def ceil(x):
    if FAULTY and not x.size:
        raise RuntimeError("empty")
    return np.ceil(x)

def add(x, y):
    return x if FAULTY and (x.shape, y.shape) == ((3,), (4,)) else x + y

KERNELS = {
    "negative": negative, "positive": positive, "square": square, "ceil": ceil, "add": add,
    "abs": lambda x: np.where(x < 0, -x, x) if FAULTY else np.abs(x),
    "isnan": lambda x: np.isnan(x).astype("int8" if FAULTY else bool),
    "floor": lambda x: np.floor(x.ravel() if FAULTY else x),
    "relu": lambda x: np.maximum(x, 0),
    "argsort": lambda x, *, axis, descending, stable: np.argsort(
        -x if descending else x, axis, stable=True
    )[..., :: -1 if FAULTY else 1],
}
GRADIENTS = {"relu": lambda g, x: np.where(FAULTY | (x > 0), g, 0)}
"""
FAULTS = {
    "negative/float32/output/x=4099": ("wrong-value", "np.full(64, 3.0, 'float32')"),
    "positive/int8/layout/x=7x33/x.view=transposed": ("wrong-value", "strided("),
    "square/float32/output/x=46": ("crash", "x = np.array([100.0], 'float32')"),
    "ceil/float32/output/x=0/": ("exception", "np.array([], 'float32')"),
    "add/int8/errors/x=3/y=4": ("missing-error", "except Exception"),
    "abs/bfloat16/output/x=46": ("signed-zero", "np.array([-0.0], 'float32').astype(ml_dtypes.bfloat16)"),
    "isnan/float16/output/x=7x33": ("dtype", "['bool']"),
    "floor/float64/output/x=7x33": ("shape", "[(1, 1)]"),
    "relu/float32/grad/x=257": ("gradient", "g = [np.array("),
    "argsort/float32/layout": ("wrong-value", "one right answer"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_script_fails_until_the_fault_is_fixed(cli, case):
    kind, words = FAULTS[case]
    cli("run", "--place", cli.write("backend.py", BACKEND), "--case", case, "-n", 0, "--out", "out")
    script = next(each["script"] for each in cli.failures("out") if each["kind"] == kind and "script" in each)
    assert words in script
    assert "import opconform" not in script
    assert cli.python(cli.write("script.py", script)).returncode != 0
    cli.write("fixed", "")
    assert (process := cli.python("script.py")).returncode == 0, process.stderr


def rebuilt(array):
    scope = {"np": np}
    exec("\n".join(DEFINITIONS.values()), scope)
    return eval(source := array_source(array, numpy_dtypes=True), scope), source


@pytest.mark.parametrize("dtype", ALL, ids=str)
@np.errstate(all="ignore")
def test_arrays_keep_every_value(dtype):
    rng = np.random.default_rng(0)
    for shape in [(), (0, 2), (200,), (30, 50)]:
        for fill in (fills.specials, fills.wide):
            array = fills.Draw(rng, shape, dtype).values(fill)
            again, _ = rebuilt(array)
            assert again.shape == shape and same_values(again, array)


@pytest.mark.parametrize("view", VIEWS)
def test_arrays_keep_their_strides(view):
    array = lay_out(np.arange(24.0).reshape(2, 3, 4), view)
    again, _ = rebuilt(array)
    assert again.strides == array.strides and (again == array).all()


def test_long_regular_arrays_are_short():
    planted = np.zeros(70_000)
    planted[[0, 9000]] = -0.0, np.nan
    for array in (np.zeros(70_000), np.resize([1.5, np.inf, 1.5], 70_000), planted):
        again, source = rebuilt(array)
        assert same_values(again, array) and len(source) < 120


def test_the_small_backend_conforms(cli):
    backend = Path(__file__).parents[1] / "examples" / "backends" / "small_backend.py"
    ops = "add,less_equal,relu,tanh,softmax"
    assert cli("run", "--place", backend, "--op", ops, "--level", "quick", "-n", 0).returncode == 0
    assert {each["op"] for each in cli.results() if each["verdict"] == "pass"} == set(ops.split(","))
    assert len(backend.read_text().splitlines()) < 40
