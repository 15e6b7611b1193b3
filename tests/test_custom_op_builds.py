"""The three ways to load a library, the cache, the compilers and CMake. Each test really compiles."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform import to_tensor
from opconform.device_kernels.cuda.cache import CompileError
from opconform.device_kernels.extension.abi import LoadError, read_ops
from opconform.device_kernels.extension.build import build
from opconform.device_kernels.extension.toolchain import runnable_targets
from opconform.harness.errors import Nonconforming
from opconform.harness.place import is_available

EXAMPLES = Path(__file__).parents[1] / "examples"
RELU = EXAMPLES / "custom_relu"
X, WANT = [[-1.0, 1, 0], [1, -1, -1]], [[0, 1, 0], [1, 0, 0]]
CONSTANT = """#include <opconform/extension.h>
#include "value.h"
static void fill(opconform::Input, opconform::Output out) { *out.data<float>() = VALUE; }
OPCONFORM_OP("constant(x)").dtypes(opconform::FLOAT32).forward(fill);
"""


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"needs {tool}")


@pytest.fixture
def project(cli):
    shutil.copytree(EXAMPLES / "custom_ops", cli.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("build"))
    return cli


def test_just_in_time():
    library = opconform.load("relus", [EXAMPLES / "custom_ops" / "relus.cc"])
    assert [each(to_tensor(X)).numpy().tolist() for each in (library.relu2, library.relu3)] == [WANT] * 2
    assert opconform.relu2 is library.relu2
    with pytest.raises(AttributeError, match="unknown op 'relu22'; the nearest is 'relu2'"):
        _ = library.relu22


def test_setup_build_and_load_library(project):
    done = project.python("setup.py", "build")
    assert done.returncode == 0, done.stderr
    (path,) = project.folder.glob("build/**/*.so")
    assert opconform.load_library(path).__all__ == ["relu2", "relu3"]
    with opconform.program_guard(program := opconform.Program()):
        x = opconform.data("x", [2, 3])
        outputs = [opconform.append_op(type=op, inputs={"X": x}, outputs={"Out": op}) for op in ("relu2", "relu3")]
    assert [each.tolist() for each in opconform.Executor().run(program, {"x": X}, outputs)] == [WANT] * 2


def test_pip_install_gives_a_module(project):
    done = project.python("-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", "site", ".")
    assert done.returncode == 0, done.stdout + done.stderr
    script = f"""if True:
        import sys; sys.path.insert(0, "site")
        from opconform import to_tensor
        from custom_ops import relu2, relu3
        print([op(to_tensor({X})).numpy().tolist() for op in (relu2, relu3)])"""
    done = project.python("-c", script)
    assert json.loads(done.stdout or "null") == [WANT] * 2, done.stderr


def test_the_cache_follows_content_in_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("OPCONFORM_CACHE", str(tmp_path / "a cache"))
    (folder := tmp_path / "it's $my #1: ops").mkdir()
    source, header, x = folder / "constant.cc", folder / "value.h", to_tensor([0.0])
    source.write_text("\ufeff" + CONSTANT, newline="\r\n")

    def set_value(value):
        header.write_text(f"#define VALUE {value}")
        os.utime(header, (0, 0))

    set_value(1)
    with ThreadPoolExecutor() as pool:
        (path,) = set(pool.map(build, [source] * 2))
    first, built = opconform.load("constant", source), path.stat().st_ino
    set_value(2)
    second = opconform.load("constant", source)
    assert [float(each.constant(x).item()) for each in (first, second, opconform)] == [1, 2, 2]
    set_value(1)
    assert opconform.load("constant", source).constant(x).item() == opconform.constant(x).item() == 1
    assert path.stat().st_ino == built
    assert sorted(each.name for each in folder.iterdir()) == ["constant.cc", "value.h"]

    for value, library in enumerate([first, second], 1):  # as when setup.py builds again
        (installed := tmp_path / "libconstant.so").unlink(missing_ok=True)
        shutil.copy(library.__file__, installed)
        assert opconform.load_library(installed).constant(x).item() == value


@pytest.mark.parametrize("flags", ["-L. -lvalue", "-L . -l value", "-L. -l:libvalue.a"])
def test_the_cache_follows_a_static_library(cli, monkeypatch, flags):
    monkeypatch.chdir(cli.folder)
    source = cli.write("answer.cc", "extern int value;\nint answer() { return value; }")

    def build_with(value):
        subprocess.run(["c++", "-fPIC", "-c", cli.write("value.cc", f"int value = {value};")], check=True)
        subprocess.run(["ar", "rc", "libvalue.a", "value.o"], check=True)
        return build(source, link_flags=flags.split())

    assert build_with(1).read_bytes() != build_with(2).read_bytes()


def test_a_source_is_a_place_and_an_edit_changes_its_verdict(cli):
    source = (RELU / "relu.cc").read_text()
    assert cli("run", "--place", RELU / "relu.cc", "--dtype", "bfloat16,int8").returncode == 0
    assert {each["check"] for each in cli.results()} >= {"output", "layout", "memory", "grad"}
    cli.write("relu.cc", source.replace("in[i] < zero ? zero : in[i]", "in[i] > zero ? in[i] : zero"))
    assert cli("run", "--place", "relu.cc", "--dtype", "float32").returncode == 1
    assert "want nan" in cli.failures()[0]["message"]


def test_a_compile_error_shows_the_compilers_message(cli):
    cli.write("broken.cc", "\nint x = nonsense;")
    done = cli("run", "--place", "broken.cc")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "broken.cc:2:9: error:" in done.stderr
    with pytest.raises(CompileError, match=r"absent\.h"):
        build(cli.write("lonely.cc", '#include "absent.h"'))


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (None, "was not found; install Clang 9 or GCC 9"),
        ("g++ (GCC) 4.8.5\nCopyright (C) 2015 Free Software Foundation, Inc.", "GCC 4, which is too old"),
        ("Debian clang version 7.0.1", "Clang 7, which is too old"),
        ("cat 9.1", "is not one that is known"),
    ],
)
def test_the_compiler_is_checked(cli, monkeypatch, version, message):
    if version:
        cli.write("cxx", f"#!/bin/sh\necho '{version}'").chmod(0o755)
    monkeypatch.setenv("CXX", str(cli.folder / "cxx"))
    with pytest.raises(opconform.Unavailable, match=message):
        build(RELU / "relu.cc")


ENTRIES = 'extern "C" [[gnu::visibility("default")]] long {}() {{ return {}; }}\n'.format
DECLARES = "#include <opconform/extension.h>\nusing namespace opconform;\nvoid f(Input, Output) {{}}\n{};".format


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int x;", "not a custom-op library"),
        (ENTRIES("opconform_abi_version", 99) + ENTRIES("opconform_ops", 0), "ABI version 99, and this .* has 1"),
        (ENTRIES("opconform_abi_version", 1) + ENTRIES("opconform_ops", 0), "declares no op"),
        (DECLARES('OPCONFORM_OP("f(x, k: int)").dtypes(INT).forward(f)'), r"must take \(Input, int, Output\)"),
        (DECLARES('OPCONFORM_OP("relu(input)").dtypes(INT).forward(f)'), "with the parameters x, and input"),
    ],
    ids=["foreign", "abi", "empty", "parameters", "catalogue"],
)
def test_a_bad_library_is_refused(cli, source, message):
    with pytest.raises(LoadError, match=f"^bad: .*{message}"):
        opconform.load("bad", cli.write("bad.cc", source))


def test_bad_arguments_are_named(cli):
    with pytest.raises(LoadError, match="cannot be loaded"):
        opconform.load_library(cli.write("text.so", "words"))
    with pytest.raises(ValueError, match=r"absent\.cc: no such file"):
        opconform.load("x", "absent.cc")
    with pytest.raises(ValueError, match="target='metal' must be one of"):
        opconform.load("x", RELU / "relu.cu", target="metal")
    with pytest.raises(TypeError, match="cxx_flags='-O3' must be a list"):
        opconform.load("x", RELU / "relu.cc", cxx_flags="-O3")


@pytest.mark.parametrize(
    ("target", "place"), [("cuda-emulator", "cuda-emulator"), pytest.param("cuda", "cuda:0", marks=needs("nvcc"))]
)
def test_the_cu_example_runs(cli, target, place):
    if target == "cuda" and not is_available(place):
        pytest.skip("it needs a GPU")
    library = opconform.load("both", [RELU / "relu.cc", RELU / "relu.cu"], target=target)
    x = to_tensor(X, place=place, stop_gradient=False)
    (out := library.relu(x)).backward()
    assert (out.numpy().tolist(), x.grad.numpy().tolist(), out.place.name) == (WANT, WANT, place)
    assert library.relu(to_tensor([-1, 2], place=opconform.place_of(library, "cpu"))).numpy().tolist() == [0, 2]
    assert cli("run", "--place", library.__file__, "--dtype", "float16,float32").returncode == 0
    assert cli.record()["places"][library.__file__]["version"].endswith(f"for {target}")


def test_the_emulator_reports_stray_accesses(cli):
    source = """#include <opconform/extension.h>
    using namespace opconform;
    __global__ void copy(const float* x, float* out, int read, int write) { out[threadIdx.x + write] = x[read]; }
    void f(Input x, int r, int w, Output out) { copy<<<1, 4>>>(x.data<float>(), out.data<float>(), r, w); }
    OPCONFORM_OP("stray(x, read: int, write: int)").dtypes(FLOAT32).forward(f);"""
    stray = opconform.load("stray", cli.write("stray.cu", source), target="cuda-emulator").stray
    x = to_tensor(np.arange(4, dtype=np.float32), place="cuda-emulator")
    with pytest.raises(Nonconforming, match="out-of-bounds read of 4 bytes at byte 16"):
        stray(x, 4, 0)
    with pytest.raises(Nonconforming, match=r"wrote out of bounds: out\[4\] of 4"):
        stray(x, 0, 1)
    assert stray(x, 3, 0).numpy().tolist() == [3] * 4


@pytest.mark.parametrize(
    "target", [pytest.param("cuda", marks=needs("nvcc")), pytest.param("rocm", marks=needs("hipcc"))]
)
def test_the_cu_example_compiles_for_a_gpu(target):
    library = opconform.load("both", [RELU / "relu.cc", RELU / "relu.cu"], target=target)
    assert {op.target.decode() for op in read_ops(Path(library.__file__))} == {"cpu", target}
    if target in runnable_targets():
        assert library.relu(to_tensor(X, place=opconform.place_of(library))).numpy().tolist() == WANT
    else:
        with pytest.raises(opconform.Unavailable, match=f"built for {target}, and this machine has no such GPU"):
            opconform.place_of(library)


@needs("cmake")
@pytest.mark.parametrize(
    "target", ["cpu", pytest.param("cuda", marks=needs("nvcc")), pytest.param("rocm", marks=needs("hipcc"))]
)
def test_the_cmake_example(tmp_path, target):
    def run(*words):
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("cmake", RELU, f"-DOPCONFORM_TARGET={target}", f"-DPython_EXECUTABLE={sys.executable}")
    run("cmake", "--build", ".")
    assert target in {op.target.decode() for op in read_ops(tmp_path / "libcustom_relu.so")}
    tests = json.loads(run("ctest", "--show-only=json-v1"))["tests"]
    assert [{each["name"]: each["value"] for each in test["properties"]}["TIMEOUT"] for test in tests] == [60, 300]
    if target in runnable_targets():
        assert "100% tests passed" in run("ctest", "-R", "quick", "--output-on-failure")


def test_the_abi_is_plain_c(cli):
    source = cli.write("abi.c", "#include <opconform/extension.h>\nOpconformOp op;")
    subprocess.run(
        ["c++", "-xc", "-std=c99", "-pedantic-errors", "-fsyntax-only", f"-I{opconform.get_include()}", source],
        check=True,
    )
