import itertools

import numpy as np
import pytest

import opconform as oc
from opconform import KernelKey
from opconform.harness import keys, registry, selection
from opconform.harness.checks import Examiner
from opconform.harness.dtypes import float16, float32, float64
from opconform.harness.settings import Settings

CUDA = "cuda:0" if oc.is_compiled_with_cuda() else "cuda-emulator"
KEYS = [
    KernelKey(*each) for each in itertools.product([float32, float64], ["cpu", CUDA], keys.LAYOUTS, ["plain", "dnn"])
]
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 4, 6), np.float32)


@pytest.fixture(autouse=True)
def empty_registries(monkeypatch):
    monkeypatch.setattr(keys, "_transforms", {})
    monkeypatch.setattr(selection, "_kernels", {})
    yield
    registry.changed()


def as_key(key):
    return (IMAGE if key.layout == "NCHW" else IMAGE.transpose(0, 2, 3, 1)).astype(key.dtype)


def test_values_survive_the_chain_between_any_two_of_16_keys():
    for source, target in itertools.permutations(KEYS, 2):
        narrows = (source.dtype, target.dtype) == (float64, float32)
        if narrows:
            with pytest.raises(LookupError, match="without narrowing"):
                oc.cheapest_chain(source, target)
        chain = oc.cheapest_chain(source, target, may_narrow=narrows)
        assert len(chain.keys) == 1 + len(source.differences(target))
        moved = chain(oc.get_place(source.place).to_device(as_key(source)))
        np.testing.assert_array_equal(oc.get_place(target.place).to_host(moved), as_key(target), strict=True)


def test_a_direct_transform_is_preferred_and_registered_once():
    source, target = KEYS[0], KEYS[-1]
    with pytest.raises(LookupError) as missing:
        oc.get_transform(source, target)
    oc.register_transform(source, target, lambda array: "direct")
    assert oc.cheapest_chain(source, target)(IMAGE) == "direct"
    with pytest.raises(ValueError) as twice:
        oc.register_transform(source, target, print)
    assert all(str(key) in str(error.value) for key in (source, target) for error in (missing, twice))


def test_no_chain_narrows_on_its_way_even_if_that_is_cheaper():
    source, half, target = KernelKey(float32, "cpu"), KernelKey(float16, "cpu"), KernelKey(float32, CUDA)
    oc.register_transform(half, target, print, cost=0.1)
    assert oc.cheapest_chain(source, target).keys == (source, target)


def examined(name, dtype, place, **arguments):
    case = oc.case("output", x=oc.Data(IMAGE.shape), **arguments)
    return Examiner(oc.get_op(name), dtype, place, Settings()).examine(case)


def test_a_kernel_of_another_key_serves_both_modes_and_the_results_say_so():
    place, seen = oc.get_place(oc.Place({}, front_end=True)), []

    def pool(x, **attrs):
        seen.append((x.dtype, x.shape, attrs["layout"]))
        return oc.get_place("reference").kernels["max_pool2d"](x, **attrs)

    oc.register_kernel("max_pool2d", KernelKey(float64, place, "NHWC", "dnn"), pool)
    want = oc.max_pool2d(oc.to_tensor(IMAGE), kernel_size=2).numpy()
    with oc.program_guard(program := oc.Program()):
        out = oc.max_pool2d(oc.data("x", IMAGE.shape), kernel_size=2)
    eager = oc.max_pool2d(oc.to_tensor(IMAGE, place=place), kernel_size=2)
    for got in (eager.numpy(), *oc.Executor(place).run(program, {"x": IMAGE}, [out])):
        np.testing.assert_array_equal(got, want, strict=True)
    assert seen == [(float64, (2, 4, 6, 3), "NHWC")] * 2
    result = examined("max_pool2d", float32, place, kernel_size=2)
    assert (result.verdict, result.library) == ("pass", "dnn")
    assert result.kernel == f"transformed to (float64, {place}, NHWC, dnn)"


def test_an_op_that_falls_back_runs_but_is_unsupported():
    place = oc.get_place(oc.Place({"negative": np.negative}, dtypes=["float32"], front_end=True))
    result = -oc.to_tensor(IMAGE, float64, place)
    assert result.place is place and (result.numpy() == -IMAGE).all()
    assert examined("negative", float32, place).kernel == "native"
    fallen = examined("negative", float64, place)
    assert (fallen.verdict, fallen.kernel) == ("unsupported", "fallback to (float64, cpu, NCHW, plain)")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x, out: np.negative(x, out=out), ""),
        (lambda x, out: np.negative(x.ravel()[:-1], out=out.ravel()[:-1]), "not written; the first is out[143]"),
        (lambda x, out: np.lib.stride_tricks.as_strided(out.ravel(), (146,)).fill(0), "out of bounds: out[144]"),
    ],
)
def test_a_kernel_that_writes_out_gets_poison_and_guard_bands(write, message):
    failures = examined("negative", float32, oc.get_place(oc.Place({"negative": oc.writes_out(write)}))).failures
    assert [(each.kind, message in each.message) for each in failures] == [("memory", True)] * bool(message)
