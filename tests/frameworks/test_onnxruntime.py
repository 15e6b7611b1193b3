"""The ONNX Runtime place: models of one node, shared between shapes."""

import subprocess
import sys

import numpy as np
import pytest

from opconform.harness.dtypes import bfloat16
from opconform.harness.errors import Unsupported
from opconform.harness.place import get_place


def test_one_session_serves_every_length():
    add = get_place("onnxruntime:cpu").kernels["add"]
    from opconform.device_kernels.frameworks.onnx_spellings import session_of

    session_of.cache_clear()
    for length in (3, 0, 70):
        assert add(np.ones(length), np.ones(1)).tolist() == [2] * length
    assert session_of.cache_info().misses == 1
    session_of.cache_clear()  # and with it the threads, before another test forks


def test_bfloat16_goes_there_and_back():
    out = get_place("onnxruntime:cpu").kernels["positive"](np.array([1.5, -3e38], bfloat16))
    assert out.dtype == bfloat16
    assert out.tolist() == [1.5, float(bfloat16.type(-3e38))]


def test_an_attribute_that_onnx_would_round_is_unsupported():
    with pytest.raises(Unsupported, match="float32"):
        get_place("onnxruntime:cpu").kernels["rms_norm"](np.ones(3), None, axis=-1, epsilon=1e-5)


def test_a_missing_kernel_is_unsupported(run):
    results = run("onnxruntime:cpu", "tan,logical_not,ceil", "float64")
    assert {result["op"] for result in results if result["verdict"] != "unsupported"} == {"ceil"}


@pytest.mark.parametrize("place", ["onnxruntime:cpu", "paddle:cpu"])
def test_opening_is_silent_and_starts_no_thread(place):
    code = f"""
import os, numpy
from opconform.harness.place import get_place
before = os.listdir("/proc/self/task")
get_place({place!r})
assert os.listdir("/proc/self/task") == before
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stdout + process.stderr) == (0, "")
