import tracemalloc
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest

import opconform
from opconform import Allowed, fills
from opconform.harness.call import Call
from opconform.harness.compare import BLOCK, compare, ulp
from opconform.harness.dtypes import FLOAT, float32, narrow, wider
from opconform.harness.expectation import Expectation
from opconform.harness.memory import VIEWS, lay_out, split_view


@pytest.mark.parametrize("dtype", FLOAT, ids=str)
@pytest.mark.parametrize("budget", [0.5, 1, 2.5])
def test_the_verdict_agrees_with_exact_arithmetic(dtype, budget):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        near = fills.Draw(rng, (300,), dtype).values(fills.wide).astype(wider(dtype))
        want = near + rng.uniform(-0.49, 0.49, 300) * ulp(near, dtype).astype(near.dtype)
        got = fills.step(narrow(want, dtype), rng.integers(-3, 4, 300))
    for index in np.flatnonzero(got != 0):
        one = slice(index, index + 1)
        ours, truth = (Fraction(*each.astype(want.dtype)[index].as_integer_ratio()) for each in (got, want))
        error = abs(ours - truth) / Fraction(float(ulp(want[one], dtype)[0]))
        if abs(np.frexp(float(ours))[1] - np.frexp(float(truth))[1]) == 0:  # across a binade an ULP has two sizes
            assert compare(got[one], want[one], Allowed(ulps=budget)).wrong == (error > budget)


@pytest.mark.parametrize(
    ("got", "want", "allowed", "kind"),
    [
        (-np.nan, np.nan, Allowed(), ""),
        (0.0, -0.0, Allowed(ulps=4), "signed-zero"),
        (0.0, -1e-60, Allowed(), "signed-zero"),
        (0.0, -0.0, Allowed(any_zero_sign=True), ""),
        (np.inf, 1e39, Allowed(), ""),
        (3.4028235e38, 1e39, Allowed(ulps=4), "special-value"),
        (np.inf, 3.4028234e38, Allowed(ulps=4), ""),
        (1.0, np.inf, Allowed(slack=np.inf), "special-value"),
        (np.nan, 1.0, Allowed(slack=10.0), "special-value"),
        (1.0, 1.0001, Allowed(ulps=4), "accuracy"),
        (1.0, 2.0, Allowed(slack=np.nan), "wrong-value"),
        (1.0, 2.0, Allowed(also=[1.0]), ""),
        (1.5, 1.0, Allowed(slack=1.0, within=(0, 1)), "wrong-value"),
    ],
)
def test_edges(got, want, allowed, kind):
    assert compare(np.float32([got]), np.float64([want]), allowed).kind == kind


def test_the_worst_kind_is_reported_across_blocks_in_constant_memory():
    want = np.zeros((40, BLOCK))
    got = want.astype(float32)
    got[0, 1], got[30, 5] = -0.0, 7
    tracemalloc.start()
    result = compare(got, want, Allowed())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.wrong, result.first, result.kind) == (2, 30 * BLOCK + 5, "wrong-value")
    assert peak < got.nbytes / 2


@pytest.mark.parametrize("seed", range(20))
def test_running_error_analysis_bounds_a_random_expression(seed):
    rng = np.random.default_rng(seed)
    binary, unary = [np.add, np.subtract, np.multiply, np.divide, np.maximum], [np.tanh, np.square, np.abs, np.arctan]
    steps = [(rng.choice(binary), rng.choice(unary), rng.integers(2 + n, size=2)) for n in range(5)]

    def expression(x, y):
        values = [x, y]
        for combine, bend, (first, second) in steps:
            values.append(bend(combine(values[first], values[second])) + 0.1)
        return np.sum(values[-1], axis=1)

    op = opconform.Op("expression", "test", expression, FLOAT, opconform.algorithms())
    x, y = rng.standard_normal((2, 200, 3), np.float32)
    with np.errstate(all="ignore"):
        expectation = Expectation(Call.bind(op, {"x": x, "y": y}))
        expectation.judge((expression(x, y),))
        with pytest.raises(AssertionError):
            expectation.judge((expression(x, y) * np.float32(1.001),))


@pytest.mark.parametrize(
    ("reference", "step"),
    [
        (lambda x: x * np.tanh(np.logaddexp(0, x)) / x.ravel().max(), None),
        (lambda x: x / np.linalg.norm(x), "np.norm"),
        (lambda x: np.cbrt(x), "np.cbrt"),
        (lambda x: np.add.reduce(x), "np.add.reduce"),
    ],
)
@np.errstate(all="ignore")
def test_running_error_analysis_names_a_step_that_it_cannot_follow(reference, step):
    x = np.linspace(-3, 3, 50, dtype=float32)
    op = opconform.Op("expression", "test", reference, FLOAT, opconform.algorithms())
    with pytest.raises(ValueError, match=f"through {step}") if step else nullcontext():
        assert 0 < Expectation(Call.bind(op, {"x": x})).allowed[0].slack.max() < 1e-5


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (2, 3, 4, 5), (2, 0, 3)])
def test_a_view_keeps_its_values_and_can_be_rebuilt(view, shape):
    values = np.random.default_rng(0).random(shape[1:] if view == "broadcast" else shape) + np.zeros(shape)
    laid_out = lay_out(np.asarray(values), view)
    buffer, offset, _, strides = split_view(laid_out)
    rebuilt = np.ndarray(shape, float, buffer.copy(), 8 * offset, [8 * step for step in strides])
    assert np.array_equal(laid_out, values) and np.array_equal(rebuilt, values)
    assert not np.shares_memory(laid_out, values)
