"""Gradients held to a forward kernel alone: right ones pass in every dtype, and wrong ones do not."""

import numpy as np
import pytest

from opconform.harness.call import Call
from opconform.harness.dtypes import accumulator, bfloat16, float16, float32, float64, native
from opconform.harness.errors import Nonconforming, Unsupported
from opconform.harness.expectation import Expectation
from opconform.harness.op import Op
from opconform.harness.shapes import Spec


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / weights.sum()


# name: (forward, gradient from the cotangent and the input)
FUNCTIONS = {
    "relu": (lambda x: np.maximum(x, 0), lambda g, x: g * (x > 0)),
    "tanh": (np.tanh, lambda g, x: g * (1 - np.tanh(x) ** 2)),
    "sine": (lambda x: np.sin(50 * x), lambda g, x: 50 * g * np.cos(50 * x)),
    "reciprocal": (lambda x: 1 / x, lambda g, x: -g / x / x),
    "log": (lambda x: np.log(np.abs(x)), lambda g, x: g / x),
    "root": (lambda x: np.sqrt(np.abs(x)), lambda g, x: g * np.sign(x) / (2 * np.sqrt(np.abs(x)))),
    "cancelling": (lambda x: np.exp(np.sin(x)) - 1, lambda g, x: g * np.exp(np.sin(x)) * np.cos(x)),
    "offset": (lambda x: x + 1000, lambda g, x: g),
    "floor": (np.floor, lambda g, x: 0 * g),
    "softmax": (softmax, lambda g, x: softmax(x) * (g - g @ softmax(x))),
    "centred": (lambda x: x - x.mean(), lambda g, x: g - g.mean()),
    "sum": (lambda x: np.cumsum(x)[-1:], lambda g, x: g + 0 * x),
    "max": (lambda x: x.max(keepdims=True), lambda g, x: g * (np.arange(x.size) == x.argmax())),
    "norm": (lambda x: np.sqrt(np.sum(x * x, keepdims=True)), lambda g, x: g * x / np.sqrt(x @ x)),
}
FILLS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "integers": lambda rng, n: rng.integers(-3, 4, n),
    "wide": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-4, 1, n),
    "offset": lambda rng, n: 100 + rng.normal(size=n),
}


def judge(name, dtype, fill, seed=0, size=12):
    """A function that says whether the right gradient passes after a given change; None if it cannot be judged."""
    (forward, gradient), rng, inner = FUNCTIONS[name], np.random.default_rng(seed), accumulator(dtype)

    def kernel(x):
        return forward(x.astype(inner)).astype(x.dtype)

    x = FILLS[fill](rng, size).astype(dtype)
    out = kernel(x)
    fields = dict(infer=lambda x: Spec(out.shape, x.dtype), computes_in=native, has_reference=False)
    g = rng.normal(size=out.shape).astype(dtype)
    expectation = Expectation(Call(Op(name, "custom", kernel, (dtype, inner), **fields), {"x": x}, (g,)))
    right = gradient(g.astype(inner), x.astype(inner))

    def passes(change=lambda dx: dx):
        try:
            expectation.judge((change(right).astype(dtype),))
        except Nonconforming:
            return False
        except Unsupported:
            return None
        return True

    return passes


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_right_gradients_pass(name):
    trials = [(dtype, fill) for dtype in (float16, bfloat16, float32, float64) for fill in FILLS]
    assert [trial for trial in trials if judge(name, *trial)() is False] == []
    assert judge(name, float32, "normal")()


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"floor", "offset"}))
@pytest.mark.parametrize(("dtype", "error"), [(float32, 0.05), (float64, 1e-5)], ids=["float32", "float64"])
@np.errstate(all="ignore")
def test_wrong_gradients_fail(name, dtype, error):
    passes = judge(name, dtype, "normal")
    assert passes(lambda dx: dx * (1 + error)) is False
    assert passes(lambda dx: np.roll(dx, 1) * np.arange(dx.size)) is False


def test_a_long_operand_is_checked_to_its_end():
    passes = judge("centred", float32, "normal", size=3000)
    assert (passes(), passes(lambda dx: np.append(dx[:-1], dx[-1] + 1))) == (True, False)


def test_inputs_that_allow_no_differences_are_not_a_pass():
    assert judge("floor", float32, "integers")() is None
