import gc
import inspect
import operator
import weakref

import numpy as np
import pytest

import opconform as oc

X = np.float32([[1, -2, 3], [4, 5, -6]])


@pytest.fixture(autouse=True)
def fresh_programs():
    yield
    oc.disable_static()
    oc.set_device("cpu")


def test_operators_work_from_either_side():
    x, whole = oc.to_tensor(X), oc.to_tensor(X, "int32")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "ge", "eq", "ne"):
        function = getattr(operator, name)
        for _ in range(2):  # the second call follows a stored plan
            np.testing.assert_array_equal(function(x, 2).numpy(), function(X, 2), strict=True)
            np.testing.assert_array_equal(function(2.5, x).numpy(), function(2.5, X), strict=True)
    np.testing.assert_array_equal((~whole << 1 ^ 3).numpy(), ~X.astype("int32") << 1 ^ 3, strict=True)


def test_a_stored_plan_never_serves_another_call():
    x = oc.to_tensor(X)
    assert np.signbit(oc.copysign(x, -0.0).numpy()).all() and not np.signbit(oc.copysign(x, 0.0).numpy()).any()
    assert oc.sum(x, axis=1).shape == (2,) and oc.sum(x, axis=0).shape == (3,)
    with pytest.raises(TypeError, match="sum: axis=True"):
        oc.sum(x, axis=True)
    oc.negative(x)
    assert "n" in oc.negative(x=x, name="n").name
    assert oc.zeros((2,)).place.name == "cpu"
    oc.set_device("reference")
    assert oc.zeros((2,)).place.name == "reference"
    oc.enable_static()
    with pytest.raises(TypeError, match="negative: x is an eager tensor"):
        oc.negative(x)
    assert isinstance(oc.zeros((2,)), oc.Variable)


def test_a_plan_keeps_no_tensor_alive():
    x = oc.to_tensor(np.ones((3, 1, 7), "float32"))
    oc.scale(x + 1, scale=2.0)
    alive = weakref.ref(x.data)
    del x
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: oc.less(x, x, axis=True), TypeError, "less.*axis"),
        (lambda x: oc.less(x, x.astype("int16")), TypeError, "less: x is float32, y is int16"),
        (lambda x: oc.less(x, X), TypeError, "less: y=<ndarray> must be a tensor"),
        (lambda x: oc.less(1, 2), TypeError, "less: one of x, y must be a tensor"),
        (lambda x: x.astype("int8") + 0.5, TypeError, "add: y=0.5 is of another kind than int8"),
        (lambda x: x.astype("int8") + 300, ValueError, "add: y=300 does not fit in int8"),
        (lambda x: oc.exp(x.astype("int8")), TypeError, "exp: x is int8"),
        (lambda x: oc.where(x, x, x), TypeError, "where: condition is float32"),
        (lambda x: oc.gelu(x, approximate=1), TypeError, "gelu: approximate=1 must be bool"),
        (lambda x: x + oc.to_tensor(X.T), ValueError, r"add: shapes \[2, 3\] and \[3, 2\] do not broadcast"),
        (lambda x: x + oc.to_tensor(X, place="reference"), ValueError, "x is on cpu but y is on reference"),
    ],
)
def test_errors_name_the_op_and_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(oc.to_tensor(X))


def test_to_tensor_copies_unless_told_not_to():
    assert not np.shares_memory(oc.to_tensor(X).numpy(), X)
    assert oc.to_tensor(X.T[::-1], copy=False).numpy().strides == X.T[::-1].strides
    assert oc.to_tensor([0.5]).dtype == np.float32
    assert oc.to_tensor([2**64 - 1, 1], "uint64").numpy().tolist() == [2**64 - 1, 1]
    assert str(inspect.signature(oc.elu)) == "(x, *, alpha=1.0, name=None)"
    assert oc.to_tensor(X, place=oc.CPUPlace()).place is oc.get_place("cpu")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_dlpack_shares_memory(dtype):
    x = oc.to_tensor(X, dtype)
    back = oc.from_dlpack(x)
    assert back.dtype == x.dtype and np.shares_memory(back.numpy(), x.numpy())


def loss_of(x, weight):
    hidden = oc.tanh(x * weight + 1)
    values, _ = oc.topk(hidden * hidden, 2)
    return oc.sum(values) + oc.sum(oc.split(x, 3, axis=1)[0])


def test_backward_and_program_gradients_agree_with_finite_differences():
    x, weight = X.astype("float64") / 4, np.float32([0.5, -1.25, 0.75])
    tensors = [oc.to_tensor(each, stop_gradient=False) for each in (x, weight)]
    loss_of(*tensors).backward()
    with oc.program_guard(program := oc.Program()):
        variables = [oc.data("x", [-1, 3], "float64"), oc.data("weight", [3])]
        gradients = oc.gradients(loss_of(*variables), variables)
    assert [each.shape for each in gradients] == [(-1, 3), (3,)]
    for tensor, static in zip(tensors, oc.Executor().run(program, {"x": x, "weight": weight}, gradients), strict=True):
        np.testing.assert_array_equal(tensor.grad.numpy(), static, strict=True)
    direction = np.random.default_rng(0).standard_normal(x.shape)
    ends = [float(loss_of(oc.to_tensor(x + step * direction), oc.to_tensor(weight))) for step in (1e-6, -1e-6)]
    assert np.sum(tensors[0].grad.numpy() * direction) == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-7)


def test_gradients_accumulate_until_cleared():
    x = oc.to_tensor([3.0], stop_gradient=False)
    for expected in (6, 12):
        (x * x).backward()
        assert x.grad.item() == expected
    with pytest.raises(ValueError, match="stop_gradient=False"):
        (x.detach() * 2).backward()


def test_a_program_infers_as_it_is_built_and_checks_what_it_is_fed():
    with oc.program_guard(program := oc.Program(), startup := oc.Program()):
        x, bias = oc.data("x", [None, 1, 3], "float16"), oc.create_global_var([4, 1], 2, "float32")
        out = x + bias
        with pytest.raises(ValueError, match="do not broadcast"):
            x + oc.data("y", [4], "float16")
    assert (out.shape, out.dtype) == ((-1, 4, 3), np.float32)
    executor, feed = oc.Executor("cpu"), {"x": np.ones((5, 1, 3), "float16")}
    with pytest.raises(ValueError, match="run the start-up program"):
        executor.run(program, feed, [out])
    executor.run(startup)
    assert (executor.run(program, feed, [out.name])[0] == np.full((5, 4, 3), 3)).all()
    for bad, error in [
        ({"x": np.ones((5, 1, 3))}, TypeError),
        ({"x": np.ones(3, "f2")}, ValueError),
        ({"z": 1}, ValueError),
    ]:
        with pytest.raises(error):
            executor.run(program, bad, [out])
