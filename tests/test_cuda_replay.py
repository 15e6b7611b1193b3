"""A replayed eager call gives what a planned one does: on the emulator, and on a GPU if there is one."""

import numpy as np
import pytest

import opconform as oc
from opconform.device_kernels.cuda.emulator import EmulatorEngine
from opconform.device_kernels.cuda.replay import replayed
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.harness.frontend.tensor import wrap
from opconform.harness.memory import VIEWS, lay_out
from opconform.harness.place import get_place

ENGINE = EmulatorEngine()
CALLS = {
    "subtract": (oc.subtract, np.subtract),
    "scalar": (lambda x, y: x - 3, lambda x, y: x - 3),
    "rows": (lambda x, y: oc.max(x, axis=1), lambda x, y: x.max(1)),
    "split rows": (lambda x, y: oc.max(x), lambda x, y: x.max()),
    "list": (lambda x, y: oc.concat([y, x]), lambda x, y: np.concat([y, x])),
    "views within": (lambda x, y: oc.diff(x), lambda x, y: np.diff(x)),
    "cached mask": (lambda x, y: oc.tril(x), lambda x, y: np.tril(x)),
    "sized by data": (lambda x, y: oc.masked_select(x, x > y), lambda x, y: x[x > y]),
}


@pytest.fixture(scope="module")
def place():
    return get_place("cuda:0" if oc.is_compiled_with_cuda() else "cuda-emulator")


@pytest.mark.parametrize("name", CALLS)
def test_each_call_reads_its_own_operands(place, name):
    ours, numpys = CALLS[name]
    rng = np.random.default_rng(0)
    for view in ["dense", *VIEWS, "dense"]:
        for aliased in (True, False, False):
            x, y = (lay_out(rng.integers(-99, 99, (40, 512), np.int32), each) for each in (view, "dense"))
            tensor = wrap(x, place)
            got = ours(tensor, tensor if aliased else wrap(y, place))
            np.testing.assert_array_equal(got.numpy(), numpys(x, x if aliased else y), strict=True)


def test_a_bad_index_raises_after_many_good_calls(place):
    x = oc.to_tensor(np.arange(4), place=place)
    for index in [0, 1, 2, 3] * 3:
        assert oc.take(x, oc.to_tensor([index], place=place)).item() == index
    with pytest.raises(IndexError, match="index 4"):
        oc.take(x, oc.to_tensor([4], place=place))


CONSTANT = np.arange(3)


@pytest.mark.parametrize(
    ("source", "planned"),
    [
        (lambda x: x, 1),
        (lambda x: x.reshape(1, 3), 1),
        (lambda x: CONSTANT, 2),
        (lambda x: x[1:], 12),
        (lambda x: x + 1, 12),
        (lambda x: CONSTANT if ENGINE.item(x[:1]) % 2 else x, 12),
    ],
)
def test_only_what_cannot_be_replayed_is_planned_again(source, planned):
    calls = []

    def function(x):
        calls.append(x)
        return ENGINE.map(identity, x.dtype, source(x))

    run = replayed(ENGINE, function)
    for x in [np.arange(3) + start for start in range(12)]:
        np.testing.assert_array_equal(run(x), source(x), strict=True)
    assert len(calls) == planned


def test_a_view_is_not_taken_for_an_operand_that_overlaps_it():
    run = replayed(ENGINE, lambda x, y: ENGINE.map(identity, x.dtype, x[2:]))
    x = np.arange(4)
    assert run(x, x[2:]).tolist() == run(x, np.zeros(2, x.dtype)).tolist() == [2, 3]
