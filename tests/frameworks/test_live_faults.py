"""General cases find the faults that are live in released frameworks, and leave their legitimate differences alone."""

import re

import pytest

FAULTS = [
    ("torch:cpu", "remainder", "float32", "special-value", r"got nan, want -?0\.0.*\n.*pass at length 1"),
    ("torch:cpu", "gelu", "float32", "special-value", r"x = inf, approximate = False\n  got nan, want inf"),
    ("torch:cpu", "group_norm", "float32", "wrong-value", r"view=channels_last/fill=offset"),
    ("torch:cpu", "log_softmax", "float16", "special-value", r"got -inf, want -11\."),
    ("torch:cpu", "take_along_axis", "float32", "missing-error", r"indices=\S*:length"),
    ("jax:cpu", "max", "float32", "special-value", r"want nan"),
    ("jax:cpu", "remainder", "float32", "signed-zero", r"got -0\.0, want 0\.0"),
    ("jax:cpu", "logaddexp", "float32", "gradient", r"got -?1\.0, want -?0\.5"),
    ("paddle:cpu", "equal", "float64", "wrong-value", r"fill=neighbours(?s:.*)got True, want False"),
    ("paddle:cpu", "log_softmax", "float32", "wrong-value", r"got -64\."),
    ("paddle:cpu", "matmul", "int64", "wrong-value", r"past_float_digits"),
    ("paddle:cpu", "prod", "float32", "gradient", r"fill=small_integers(?s:.*)got nan"),
    ("onnxruntime:cpu", "max", "float32", "special-value", r"want nan"),
    ("onnxruntime:cpu", "sum", "int64", "wrong-value", r"past_float_digits"),
    ("numpy", "pow", "float64", "special-value", r"x = -inf, y = 0\.5\n  got nan, want inf"),
]
DIFFERENCES = [
    ("torch:cpu", "sign maximum topk argsort relu", "float32"),  # sign(NaN), the zeros, ties, a kink
    ("torch:cpu", "sum floor_divide pow take scatter add", "uint8 int32"),  # sums' dtypes, x // 0, negative indices
    ("torch:cpu", "var vector_norm floor_divide max", "float64"),  # defaults, overflow, inf // 2
    ("jax:cpu", "sqrt multiply take", "float64"),  # subnormals, indices out of range
    ("jax:cpu", "topk sum", "int32"),
    ("paddle:cpu", "sum floor_divide", "uint8"),  # a sum keeps its dtype, x // 0
    ("paddle:cpu", "add maximum topk argsort abs", "float32"),  # mixed dtypes, the zeros, ties, a kink
    ("onnxruntime:cpu", "sum add max topk take one_hot", "int32"),  # a sum saturates, an empty max, indices
    ("numpy", "sum add floor_divide astype max", "uint8 int32 float32"),  # casts out of range
]


def failures(results):
    return [failure for result in results for failure in result["failures"]]


@pytest.mark.parametrize(("place", "op", "dtype", "kind", "sign"), FAULTS, ids=[f"{p}-{op}" for p, op, *_ in FAULTS])
def test_a_live_fault_is_found_and_reproduced(run, fails_standalone, place, op, dtype, kind, sign):
    if op == "gelu" and pytest.importorskip("torch").backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("the fault is in the AVX-512 kernel")
    found = [each for each in failures(run(place, op, dtype)) if each["kind"] == kind]
    assert any(re.search(sign, f"{each['case']}\n{each['message']}") for each in found)
    complaint = fails_standalone(next(each["script"] for each in found if "script" in each))
    assert ("was accepted" if kind == "missing-error" else "AssertionError") in complaint


@pytest.mark.parametrize(("place", "ops", "dtypes"), DIFFERENCES)
def test_a_legitimate_difference_is_no_failure(run, place, ops, dtypes):
    results = run(place, ops.split(), dtypes.split())
    assert {result["op"] for result in results if result["verdict"] == "pass"} == set(ops.split())
    assert [each["case"] for each in failures(results)] == []


@pytest.mark.parametrize(("op", "dtype"), [("cosh", "bfloat16"), ("clip", "float32"), ("layer_norm", "bfloat16")])
def test_torch_scripts_need_only_numpy_and_torch(run, fails_standalone, op, dtype):
    script = next(each["script"] for each in failures(run("torch:cpu", op, dtype)) if "script" in each)
    assert set(re.findall(r"(?m)^(?:import|from) (\w+)", script)) <= {"numpy", "torch", "functools", "base64"}
    assert fails_standalone(script)
