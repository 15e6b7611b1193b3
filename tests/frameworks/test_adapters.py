import ast
import inspect
from pathlib import Path

import numpy as np
import pytest

from opconform.harness.errors import Unavailable
from opconform.harness.memory import VIEWS
from opconform.harness.place import get_place

EXAMPLES = Path(__file__).parents[2] / "examples" / "backends"


@pytest.mark.parametrize(
    ("place", "least"), [("torch:cpu", 165), ("jax:cpu", 150), ("paddle:cpu", 150), ("onnxruntime:cpu", 110)]
)
def test_a_place_has_most_of_the_catalogue(place, least):
    assert len(get_place(place).kernels) >= least


@pytest.mark.parametrize(
    "place",
    [
        "torch",
        "torch:gpu",
        "torch:cuda:99",
        "jax",
        "jax:abacus",
        "jax:cpu:99",
        "jax:cpu:x",
        "numpy:0",
        "paddle:abacus",
        "paddle:cpu:x",
        "onnxruntime:gpu",
    ],
)
def test_a_bad_device_is_named(place):
    with pytest.raises(Unavailable, match=repr(place.partition(":")[2])):
        get_place(place)


@pytest.mark.parametrize("view", sorted(set(VIEWS) - {"reversed", "broadcast"}))
def test_torch_keeps_strides(view):
    place, array = get_place("torch:cpu"), VIEWS[view](np.arange(24.0).reshape(2, 3, 4))
    back = place.to_host(place.to_device(array))
    assert back.strides == array.strides
    np.testing.assert_array_equal(back, array)


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("order", [np.inf, -1.0, -0.5])
def test_torch_declines_an_empty_norm_that_has_no_identity(order, axis):
    place = get_place("torch:cpu")
    with pytest.raises(RuntimeError) as refusal:
        place.kernels["vector_norm"](place.to_device(np.ones((2, 0))), axis=axis, keepdims=False, ord=order)
    assert place.is_unsupported(refusal.value)


def test_cupy_expressions_fit_its_signatures():
    pytest.importorskip("cupy")
    from opconform.device_kernels.frameworks import cupy as adapter

    bound = 0
    for expression in adapter.EXPRESSIONS.values():
        for call in (node for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Call)):
            function = eval(ast.unparse(call.func), vars(adapter) | {"x": adapter.cupy.ndarray})
            if inspect.isfunction(function):
                inspect.signature(function).bind(*call.args, **{each.arg: 0 for each in call.keywords if each.arg})
                bound += 1
    assert bound > 50


def test_the_numba_example_conforms(run):
    results = run(EXAMPLES / "numba_kernel.py", "sigmoid", "float32,float64")
    assert {result["verdict"] for result in results if result["check"] != "grad"} == {"pass"}
    assert len((EXAMPLES / "numba_kernel.py").read_text().splitlines()) < 10
