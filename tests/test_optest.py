import unittest
from contextlib import nullcontext

import numpy as np
import pytest

import opconform as oc
from opconform.harness import runner
from opconform.harness.op import all_ops

X = np.linspace(0.5, 3, 12, dtype=np.float32).reshape(3, 4)


def check(method, *args, op_type="multiply", inputs=None, outputs=None, **options):
    """The results of one check of a hand-written test; a failure raises."""
    test = oc.OpTest()
    test.op_type, test.inputs, test.outputs = op_type, inputs or {"X": X, "Y": X[0]}, outputs or {}
    try:
        getattr(test, method)(*args, **options)
        return list(runner.ledger)
    finally:
        runner.ledger.clear()


def place_with(kernel=np.multiply, gradient=lambda g, x, y: (g * y, (g * x).sum(0))):
    return oc.Place({"multiply": kernel}, {"multiply": gradient})


def test_an_explicit_tolerance_is_honoured_and_recorded():
    sloppy = place_with(lambda x, y: x * y + np.float32(1e-3))
    with pytest.raises(AssertionError, match="accuracy"):
        check("check_output_with_place", sloppy)
    (result,) = check("check_output_with_place", sloppy, atol=2e-3)
    assert (result.verdict, result.tolerances) == ("pass", ["atol=0.002"])
    with pytest.raises(AssertionError):
        check("check_output_with_place", sloppy, rtol=1e-5)


def test_expected_values_may_be_inexact_within_the_bound_but_not_wrong():
    assert check("check_output", op_type="exp", inputs={"x": X}, outputs={"OUT": np.exp(X.astype(float))})
    for wrong in (np.exp(X) + 1e-3, np.exp(X)[0]):
        with pytest.raises(AssertionError, match="the test's own expected values"):
            check("check_output", op_type="exp", inputs={"x": X}, outputs={"Out": wrong})


def test_a_list_input_is_named_item_by_item():
    inputs = {"X": [("a", X), ("b", X[:1])]}
    assert check("check_grad", ["b"], "Out", op_type="concat", inputs=inputs)[0].verdict == "pass"


def test_only_the_named_gradients_are_judged():
    wrong_in_y = place_with(gradient=lambda g, x, y: (g * y, 0 * y))
    assert check("check_grad_with_place", wrong_in_y, ["X"], "Out", no_grad_set={"Y"})
    with pytest.raises(AssertionError, match=r"the first is dy\[0\]"):
        check("check_grad_with_place", wrong_in_y, ["X", "Y"], "Out")


def test_a_gradient_that_is_right_only_for_a_cotangent_of_ones_fails():
    with pytest.raises(AssertionError, match="gradient"):
        check("check_grad_with_place", place_with(gradient=lambda g, x, y: (y + 0 * x, x.sum(0))), ["X"], "Out")


def test_user_defined_gradients_and_cotangents():
    options = dict(user_defined_grad_outputs=[2 * np.ones_like(X)])
    assert check("check_grad", ["Y"], "Out", user_defined_grads=[2 * X.sum(0)], **options)
    with pytest.raises(AssertionError):
        check("check_grad", ["Y"], "Out", user_defined_grads=[X.sum(0)], **options)
    results = check(
        "check_grad", ["Y"], "Out", user_defined_grads=[2.01 * X.sum(0)], max_relative_error=0.01, **options
    )
    assert {tuple(result.tolerances) for result in results} == {("max_relative_error=0.01",)}


def test_finite_differences_stand_in_for_a_missing_gradient(monkeypatch):
    def cube(x):
        return x * x * x

    monkeypatch.setitem(all_ops(), "cube", oc.Op("cube", "test", cube, oc.FLOAT, oc.algorithms()))
    options = dict(op_type="cube", inputs={"X": X})
    assert check(
        "check_grad_with_place", oc.Place({"cube": cube}, {"cube": lambda g, x: 3 * g * x * x}), ["X"], "Out", **options
    )
    with pytest.raises(AssertionError, match="gradient"):
        check(
            "check_grad_with_place",
            oc.Place({"cube": cube}, {"cube": lambda g, x: 3.001 * g * x * x}),
            ["X"],
            "Out",
            **options,
        )


def test_what_did_not_run_is_no_pass():
    with pytest.raises(unittest.SkipTest, match="unsupported"):
        check("check_output_with_place", oc.Place({}))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["check_output"], dict(op_type="multipy"), "the nearest is 'multiply'"),
        (["check_output"], dict(inputs={"X": X, "Z": X}), "'Z'"),
        (["check_grad", ["Z"], "Out"], {}, "'Z'"),
        (["check_grad", ["X"], "Result"], {}, "'Result'"),
        (["check_grad", ["X"], "Out"], dict(no_grad_set=["x"]), "in both"),
    ],
)
def test_a_misspelling_is_never_ignored(args, options, message):
    with pytest.raises(ValueError, match=message):
        check(*args, **options)


@pytest.mark.parametrize(("x", "conforms"), [([3, -2], True), ([3, 2], False), ([3, -0.01], False)])
def test_a_broadcast_gradient_may_be_nan_only_where_its_terms_overflow_both_ways(x, conforms):
    inputs = {"X": np.float16(x), "Y": np.float16([0.004])}
    place = oc.Place({"divide": np.divide}, {"divide": lambda g, x, y: (g / y, np.float16([np.nan]))})
    options = dict(op_type="divide", inputs=inputs, user_defined_grad_outputs=[np.float16([0.1, 0.1])])
    with nullcontext() if conforms else pytest.raises(AssertionError, match="got nan"):
        assert check("check_grad_with_place", place, ["Y"], "Out", **options)
