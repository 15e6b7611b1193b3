"""The Paddle place: strides, static programs, crashes, and a plug-in device."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from opconform.harness.dtypes import bfloat16
from opconform.harness.memory import VIEWS
from opconform.harness.place import get_place


@pytest.mark.parametrize("view", sorted(VIEWS))
def test_strides_and_bfloat16_reach_the_device(view):
    place, array = get_place("paddle:cpu"), VIEWS[view](np.arange(24).reshape(2, 3, 4).astype(bfloat16))
    tensor = place.to_device(array)
    assert str(tensor.dtype) == "paddle.bfloat16"
    assert [2 * step for step in tensor.strides] == list(array.strides)
    assert place.to_host(tensor).tobytes() == array.tobytes()


def test_a_static_program_differentiates_a_list_operand(run):
    results = run("paddle:cpu", "add_n", "float32")
    assert {result["verdict"] for result in results} == {"pass"}
    assert not any(result.get("unsupported") for result in results if result["check"] == "grad")


def test_a_fault_of_static_programs_alone_is_found(run, fails_standalone):
    """A program holds the factor as float32."""
    found = [failure for result in run("paddle:cpu", "scale", "float64") for failure in result["failures"]]
    assert {"via=static" in each["case"] for each in found} == {True}
    assert "AssertionError" in fails_standalone(next(each["script"] for each in found if "script" in each))


def test_the_run_goes_on_after_a_crash(run, fails_standalone):
    results = run("paddle:cpu", "remainder", "int32")
    crashes = [failure for result in results for failure in result["failures"]]
    assert {each["message"].splitlines()[0] for each in crashes} == {"killed by SIGFPE"}
    assert sum(result["cases"] for result in results) > 10 * len(crashes)
    complaint = fails_standalone(next(each["script"] for each in crashes if "script" in each))
    assert complaint
    assert "AssertionError" not in complaint


def test_a_missing_kernel_is_unsupported(run):
    results = run("paddle:cpu", "square", "float16,uint32,float32")
    assert {result["dtype"] for result in results if result["verdict"] != "unsupported"} == {"float32"}


def test_a_plug_in_device_runs_its_own_kernels_and_never_the_cpu_s(run, tmp_path, monkeypatch):
    get_place("paddle:cpu")
    home, plug_ins = Path(pytest.importorskip("paddle").__file__).parent, tmp_path / "plug-ins"
    plug_ins.mkdir()
    source = Path(__file__).with_name("plug_in_device.cc")
    options = ["-std=c++17", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE", f"-I{home}/include", f"-L{home}/libs"]
    subprocess.run(["g++", *options, source, "-lphi", "-lphi_core", "-o", plug_ins / "device.so"], check=True)
    monkeypatch.setenv("CUSTOM_DEVICE_ROOT", str(plug_ins))
    results = run("paddle:FakeCPU:0", "abs,sin", "float32")
    assert {result["verdict"] for result in results if result["op"] == "sin"} == {"unsupported"}
    found = [failure for result in results for failure in result["failures"]]
    assert any(re.search(r"got -0\.0, want 0\.0", each["message"]) for each in found)
