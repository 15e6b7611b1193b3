"""Loaded ops: what reaches their kernels, what comes back, and how they are judged."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform import OpTest, to_tensor
from opconform.device_kernels.extension import abi
from opconform.device_kernels.extension.declaration import parse
from opconform.harness.dtypes import ALL, BOOL, COMPLEX, FLOAT, HALF, INT
from opconform.harness.errors import Nonconforming

EXAMPLES = Path(__file__).parents[1] / "examples"
FEATURES = Path(__file__).parent / "custom_ops" / "features.cc"


@pytest.fixture(scope="module")
def features():
    return opconform.load("features", FEATURES)


@pytest.fixture(scope="module")
def tour():
    return opconform.load("tour", EXAMPLES / "custom_ops" / "tour.cc")


@pytest.fixture(scope="module")
def relu():
    return opconform.load("custom_relu", EXAMPLES / "custom_relu" / "relu.cc")


def text_of(values):
    return bytes(np.asarray(values).astype(np.uint8)).rstrip(b"\0").decode()


def test_every_attribute_type_reaches_forward_and_backward(features):
    x = to_tensor(np.zeros(128, np.float32), stop_gradient=False)
    assert text_of(features.echo(x)) == "1 -1 2 3 a  1,2,    none"
    lists = dict(bs=[True, False], is_=(), ls=[2**63 - 1], fs=[0.5, 2], ss=["é", "", "x\0y"])
    out = features.echo(x, False, -(2**31), l=-(2**40), f=1e300, s="s p", maybe=0, **lists)
    out.backward()
    want = "0 -2147483648 -1099511627776 1e+300 s p 1,0,  9223372036854775807, 0.5,2, é,,x\0y, 0"
    assert (text_of(out), text_of(x.grad)) == (want, f"back {want}")


@pytest.mark.parametrize(
    ("attrs", "error", "message"),
    [
        (dict(i=2**31), ValueError, "i=2147483648 does not fit in 32 bits"),
        (dict(ls=[2**63]), ValueError, "does not fit in 64 bits"),
        (dict(i=1.5), TypeError, "i=1.5 must be int"),
        (dict(b=1), TypeError, "b=1 must be bool"),
        (dict(ss="ab"), TypeError, "ss='ab' must be list"),
    ],
)
def test_bad_attributes_are_refused(features, attrs, error, message):
    with pytest.raises(error, match=f"echo: .*{message}"):
        features.echo(to_tensor([1.0]), **attrs)


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [("int", INT), ("float", FLOAT), ("half", HALF), ("complex", COMPLEX), ("union", BOOL + HALF + COMPLEX)],
)
def test_dispatch_takes_its_set_and_names_any_other_dtype(features, name, dtypes):
    for dtype in ALL:
        function, x = getattr(features, f"copy_{name}"), np.array([1, 0, 3]).astype(dtype)
        if dtype in dtypes:
            np.testing.assert_array_equal(function(to_tensor(x)).numpy(), x, strict=True)
        else:
            with pytest.raises(opconform.Unsupported, match=f"^copy_{name}: no kernel for {dtype}$"):
                function(to_tensor(x))


def test_an_undeclared_dtype_is_refused_before_the_kernel(features):
    with pytest.raises(TypeError, match="shift: x is float64; it takes float32"):
        features.shift(to_tensor(np.ones(2)))


@pytest.mark.parametrize("half", HALF, ids=str)
@np.errstate(all="ignore")
def test_half_types_convert_as_numpy_does(features, half):
    def check(values, dtype):
        got, want = features.convert(to_tensor(values), to_tensor(np.zeros(1, dtype))).numpy(), values.astype(dtype)
        assert ((got.view(f"u{got.itemsize}") == want.view(f"u{got.itemsize}")) | np.isnan(got) & np.isnan(want)).all()

    every = np.arange(2**16, dtype=np.uint16).view(half)
    check(every, np.float32)
    wide = every.astype(np.float64)
    ties = np.float32([*(wide[1:] + wide[:-1]) / 2, 65520, 3.4e38])
    anything = np.random.default_rng(0).integers(2**32, size=10**5, dtype=np.uint32).view(np.float32)
    check(np.concatenate([np.float32(wide), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), anything]), half)


def test_optional_and_strided_inputs(features):
    values = np.arange(6, dtype=np.float32)[::-2]
    values.flags.writeable = False
    x, by = to_tensor(values, copy=False, stop_gradient=False), to_tensor([10.0], stop_gradient=False)
    assert features.shift(x).numpy().tolist() == [3, 1, -1]  # it adds the stride that it saw
    features.shift(x, by).backward()
    features.shift(x).backward()
    assert (x.grad.numpy().tolist(), by.grad.numpy().tolist()) == ([2, 2, 2], [3])


@pytest.mark.parametrize(
    ("how", "error", "message", "code"),
    [
        ("check", ValueError, 'how is check for float32: expected how != "check"', "OPCONFORM_CHECK(how"),
        ("throw", RuntimeError, "thrown with 2 elements", "OPCONFORM_THROW("),
        ("dtype", TypeError, "float32 data was read as float64", "x.data<double>()"),
    ],
)
def test_errors_arrive_with_their_file_and_line(features, how, error, message, code):
    line = next(number for number, text in enumerate(FEATURES.read_text().splitlines(), 1) if code in text)
    with pytest.raises(error) as caught:
        features.complain(to_tensor([1.0, 2.0]), how)
    assert str(caught.value) == f"complain: {message} ({FEATURES}:{line})"


@pytest.mark.parametrize(("how", "message"), [("standard", "vector"), ("other", "not a std::exception")])
def test_any_exception_is_caught(features, how, message):
    with pytest.raises(RuntimeError, match=message):
        features.complain(to_tensor([1.0]), how)


def test_several_outputs_of_different_dtypes(tour):
    x = to_tensor([6.0, -0.3], stop_gradient=False)
    mantissa, exponent = tour.frexp(x)
    mantissa.backward()
    for got, want in zip((mantissa, exponent), np.frexp(x.numpy()), strict=True):
        np.testing.assert_array_equal(got.numpy(), want, strict=True)
    assert x.grad.numpy().tolist() == [1 / 8, 2]


def test_concat_and_its_gradient(tour):
    parts = [to_tensor(np.full((2, n), n, np.float64), stop_gradient=False) for n in (1, 0, 2)]
    out = tour.concat(parts, axis=-1)
    out.backward(to_tensor(np.arange(6.0).reshape(2, 3)))
    assert out.numpy().tolist() == [[1, 2, 2]] * 2
    assert [part.grad.numpy().tolist() for part in parts] == [[[0], [3]], [[], []], [[1, 2], [4, 5]]]
    with pytest.raises(opconform.Unsupported, match="axis=None"):
        tour.concat(parts, axis=None)


def test_conj(tour):
    assert tour.conj(to_tensor([1 + 2j, -3j])).numpy().tolist() == [1 - 2j, 3j]


def test_a_catalogue_name_leaves_the_built_in_op_alone(features):
    x = to_tensor(np.arange(7, dtype=np.float32))
    with pytest.raises(Nonconforming, match=r"3 of 7 elements were not written; the first is out\[4\]"):
        features.positive(x)
    assert opconform.positive(x).numpy().tolist() == list(range(7))


def test_a_hand_written_wrapper_adds_an_op_to_a_program(tour):
    with opconform.program_guard(program := opconform.Program()):
        x = opconform.data("x", [None, 2])
        _, exponent = opconform.append_op("frexp", {"X": x}, {"Exponent": "e", "Mantissa": "m"})
        with pytest.raises(ValueError, match="unknown output slot 'Out'"):
            opconform.append_op("frexp", {"X": x}, {"Out": "y"})
    assert (exponent.name, exponent.shape, exponent.dtype) == ("e", (-1, 2), np.int32)
    results = opconform.Executor().run(program, {"x": np.float32([[1, 6]])}, ["m", "e"])
    assert [each.tolist() for each in results] == [[[0.5, 0.75]], [[1, 3]]]


@pytest.mark.parametrize("static", [False, True], ids=["eager", "static"])
def test_a_model_trains_as_with_the_built_in_relu(relu, static):
    rng = np.random.default_rng(0)
    x, y, *initial = (rng.normal(size=shape).astype(np.float32) for shape in [(16, 4), (16, 1), (4, 8), (8, 1)])

    def loss_of(activation, x, y, first, second):
        return opconform.mean(opconform.square(activation(x @ first) @ second - y))

    def eager_step(activation, weights):
        tensors = [to_tensor(each, stop_gradient=False) for each in weights]
        (loss := loss_of(activation, to_tensor(x), to_tensor(y), *tensors)).backward()
        return [loss.numpy(), *(each.grad.numpy() for each in tensors)]

    def static_step(activation, weights):
        feed = dict(zip("xyab", [x, y, *weights], strict=True))
        with opconform.program_guard(program := opconform.Program()):
            variables = [opconform.data(name, array.shape) for name, array in feed.items()]
            loss = loss_of(activation, *variables)
            fetched = [loss, *opconform.gradients(loss, variables[2:])]
        return opconform.Executor().run(program, feed, fetched)

    def train(activation):
        weights, losses = initial, []
        for _ in range(10):
            loss, *gradients = (static_step if static else eager_step)(activation, weights)
            weights = [w - 0.02 * g for w, g in zip(weights, gradients, strict=True)]
            losses.append(float(loss))
        return losses, [each.tolist() for each in weights]

    custom = train(relu.relu)
    assert custom == train(opconform.relu)
    assert custom[0][-1] < custom[0][0] / 2


def test_each_fault_gets_its_verdict(features, cli):
    source = """
    import numpy as np, opconform
    for op in "negative positive real square abs".split():
        members = dict(op_type=op, inputs={"X": np.float32([1, 2, 3, 4, 5, 6])}, test=lambda self: self.check_output())
        globals()[f"Test_{op}"] = type(f"Test_{op}", (opconform.OpTest,), members)
    """
    done = cli("run", cli.write("test_faults.py", source), "--place", features.__file__, "--case-timeout", 2, "-n", 0)
    found = {each["op"]: (each["verdict"], each["failures"][0]) for each in cli.results()}
    assert done.returncode == 1
    assert {op: verdict for op, (verdict, _) in found.items()} == dict(
        negative="fail", positive="fail", real="fail", square="crash", abs="timeout"
    )
    assert "wrote out of bounds: out[6] of 6 elements" in found["negative"][1]["message"]
    assert "2 of 6 elements were not written; the first is out[4]" in found["positive"][1]["message"]
    assert "SIGSEGV" in found["square"][1]["message"]


def test_catalogue_names_get_their_suites(tour, cli):
    done = cli("run", "--place", tour.__file__, "--dtype", "float32,complex64", "-n", 0)
    passed = {(each["op"], each["check"]) for each in cli.results() if each["verdict"] == "pass"}
    assert done.returncode == 0, done.stdout
    assert passed >= {("concat", "grad"), ("concat", "errors"), ("concat", "layout"), ("conj", "output")}
    assert "not checked, for want of a test file: frexp" in done.stderr


def test_wrong_expected_outputs_fail(tour):
    test = OpTest()
    test.op_type, test.inputs = "frexp", dict(X=np.float32([6]))
    test.outputs = dict(Mantissa=np.float32([0.7501]), Exponent=np.int32([3]))
    with pytest.raises(AssertionError, match=r"got 0\.75, want 0\.7501"):
        test.check_output()
    test.check_grad(["X"], "Mantissa", user_defined_grads=[np.float32([0.25])], user_defined_grad_outputs=2, atol=0)
    test.outputs = {}
    with pytest.raises(ValueError, match="`outputs` must give all 2"):
        test.check_output()


def test_a_wrong_backward_kernel_fails_without_a_reference(features):
    test = OpTest()
    test.op_type, test.inputs = "echo", dict(X=np.float32([1, 2, 3]))
    with pytest.raises(AssertionError, match=r"\[gradient\]"):
        test.check_grad(["X"], "Out")


@pytest.mark.parametrize("dtype", [each for each in ALL if each != opconform.bfloat16], ids=str)
def test_a_tensor_is_dlpacks(dtype):
    array = np.zeros((4, 6), dtype)[1:, ::2]
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = array.__dlpack__()
    theirs = abi.Tensor.from_address(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))

    def fields(t):
        return t.data + t.byte_offset, t.device_type, t.device_id, t.code, t.bits, t.lanes, t.spec(), t.strides[:2]

    assert fields(abi._describe(array, guard=0)[0]) == fields(theirs)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("f(x: tensor)", "x: tensor is not one of Tensor"),
        ("f(x, *rest)", "only named parameters"),
        ("f(x, x)", "duplicate"),
        ("f(name: str)", "reserved"),
        ("f(k: int = 1.5)", "k=1.5 is not the int"),
        ("f(k: int = len(''))", "malformed"),
        ("f(x) -> a[0]", "name the outputs"),
    ],
)
def test_bad_signatures_are_refused(signature, message):
    with pytest.raises((TypeError, ValueError), match=message):
        parse(signature)
