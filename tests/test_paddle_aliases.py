"""A class in Paddle's terms for every alias. The expected values are computed here, in plain NumPy."""

import numpy as np
import pytest

import opconform as oc
from opconform.harness import runner
from opconform.paddle import OpTest, convert_float_to_uint16, convert_uint16_to_float, skip_check_grad_ci
from opconform.paddle.aliases import ALIASES

rng = np.random.default_rng(0)
X, Y = rng.uniform(0.5, 2, (2, 2, 3, 4))
N, M = rng.integers(-9, 10, (2, 3, 4)), rng.integers(1, 5, (2, 3, 4))
ROW, SHAPE = Y[0, :, 0], {"XShape": rng.random(X.shape)}
IMAGE, FILTER = rng.integers(-4, 5, (1, 2, 4, 4)).astype(float), rng.integers(-4, 5, (2, 2, 2, 2)).astype(float)
BLOCKS = IMAGE.reshape(1, 2, 2, 2, 2, 2)  # [batch, channel, row, row in block, column, column in block]
SOFTMAX, LABELS = np.exp(X) / np.exp(X).sum(-1, keepdims=True), M[..., :1] - 1
ONE, RATE, PICKS = np.int32([1]), np.float64([0.25]), np.int64([2, 0, 2])


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def replaced(x, rows, values):
    x = x.copy()
    x[rows] = values
    return x


def adam(decay):
    first, second = 0.9 * Y + 0.1 * X, 0.999 * Y + 0.001 * X * X
    step = 0.25 * (first / (1 - 0.9**3)) / (np.sqrt(second / (1 - 0.999**3)) + 1e-8)
    inputs = {"Param": X, "Grad": X, "Moment1": Y, "Moment2": Y, "LearningRate": RATE}
    outputs = {"Moment1Out": first, "Moment2Out": second, "ParamOut": X * (1 - 0.25 * decay) - step}
    return (
        inputs | {"Beta1Pow": np.float64([0.9**3]), "Beta2Pow": np.float64([0.999**3])},
        {"coeff": decay, "with_decay": True} if decay else {"beta1": 0.9},
        outputs | {"Beta1PowOut": np.float64([0.9**4])},
    )


BINARY = {
    "less_than": np.less, "greater_than": np.greater, "less_equal": np.less_equal, "greater_equal": np.greater_equal,
    "equal": np.equal, "not_equal": np.not_equal, "elementwise_add": np.add, "elementwise_sub": np.subtract,
    "elementwise_mul": np.multiply, "elementwise_div": np.divide, "elementwise_max": np.maximum,
    "elementwise_min": np.minimum, "elementwise_pow": np.power, "elementwise_mod": np.mod,
    "elementwise_floordiv": np.floor_divide,
}  # fmt: skip
# (op_type, inputs, attrs, outputs); a bare array stands for {"X": ...} or {"Out": ...}
PORTS = [
    *((name, {"X": X, "Y": ROW}, {"axis": 1}, f(X, ROW[:, None])) for name, f in BINARY.items()),
    ("elementwise_sub", {"X": X[:, 0, 0], "Y": Y}, {"axis": 0, "use_mkldnn": False}, X[:, :1, :1] - Y),
    ("less_equal", {"X": X, "Y": X}, {"force_cpu": False}, np.ones(X.shape, bool)),
    *((f"reduce_{f}", X, {"dim": [-1, 0]}, getattr(X, f)((0, 2))) for f in ("sum", "mean", "max", "min", "prod")),
    *((f"reduce_{f}", N > 0, {"keep_dim": True}, getattr(N > 0, f)(0, keepdims=True)) for f in ("all", "any")),
    ("reduce_sum", N, {"reduce_all": True, "in_dtype": 3, "out_dtype": 6}, np.float64([N.sum()])),
    *((f"{f}_v2", X, {}, getattr(np, f)(X)) for f in ("isfinite", "isinf", "isnan")),
    ("isclose", {"Input": X, "Other": Y, "Rtol": RATE}, {"atol": "0"}, np.isclose(X, Y, 0.25, 0)),
    ("bitwise_not", N, {}, ~N),
    ("pow", X, {"factor": 3.0}, X**3),
    ("scale", {"X": X, "ScaleTensor": RATE}, {"bias": 1.0}, X / 4 + 1),
    ("clip", {"X": X, "Max": np.float64([1.5])}, {"min": 1.0, "max": 9.0}, X.clip(1, 1.5)),
    ("atan2", {"X1": X, "X2": Y}, {}, np.arctan2(X, Y)),
    ("round", X, {"decimals": 0}, X.round()),
    ("cast", X, {"in_dtype": 6, "out_dtype": 2}, X.astype(np.int32)),
    ("cast", X.astype(oc.bfloat16).view(np.uint16), {"in_dtype": 22, "out_dtype": 5}, X.astype(oc.bfloat16)),
    ("swish", X, {"beta": 1.0}, X / (1 + np.exp(-X))),
    ("logsigmoid", X, {}, -np.log1p(np.exp(-X))),
    ("leaky_relu", -X, {"alpha": 0.25}, -X / 4),
    ("relu6", 4 * X, {"threshold": 6.0}, np.minimum(4 * X, 6)),
    ("hard_swish", X, {"threshold": 6.0, "scale": 6.0, "offset": 3.0}, X * (X + 3) / 6),
    ("softmax", X, {"axis": -1, "use_cudnn": False, "use_mkldnn": False}, SOFTMAX),
    ("logsumexp", X, {"axis": [1], "keepdim": False}, np.log(np.exp(X).sum(1))),
    ("sum", {"X": [("x0", X), ("x1", Y)]}, {"use_mkldnn": False}, X + Y),
    ("mean", X, {}, np.array([X.mean()])),
    ("squared_l2_norm", X, {}, np.array([(X * X).sum()])),
    ("sum", X, {"axis": 1}, X.sum(1)),
    ("arg_max", X, {"axis": 1}, X.argmax(1)),
    ("arg_min", X, {"axis": 0, "flatten": True}, X.argmin()),
    ("cumsum", N, {"axis": 1, "reverse": True, "exclusive": True}, N[:, ::-1].cumsum(1)[:, ::-1] - N),
    ("cumsum", X, {"flatten": True}, X.cumsum()),
    (
        "layer_norm",
        {"X": X, "Scale": Y[0].ravel(), "Bias": Y[1].ravel()},
        {"epsilon": 1e-5},
        {"Y": normalized(X, (1, 2)) * Y[0] + Y[1], "Mean": X.mean((1, 2)), "Variance": X.var((1, 2))},
    ),
    (
        "group_norm",
        {"X": X, "Scale": ROW},
        {"groups": 3, "data_layout": "NCHW"},
        {"Y": normalized(X, 2) * ROW[:, None], "Mean": X.mean(2), "Variance": X.var(2)},
    ),
    (
        "batch_norm",
        {"X": X, "Scale": ROW, "Mean": ROW, "Variance": ROW},
        {"is_test": True, "epsilon": 0.0},
        {"Y": (X - ROW[:, None]) * np.sqrt(ROW[:, None])},
    ),
    ("matmul", {"X": X, "Y": Y}, {"transpose_X": True, "alpha": 1.0}, X.mT @ Y),
    ("matmul_v2", {"X": X, "Y": Y}, {"trans_x": False, "trans_y": True}, X @ Y.mT),
    (
        "conv2d",
        {"Input": IMAGE, "Filter": FILTER},
        {"strides": [2, 2], "paddings": [0, 0], "data_format": "AnyLayout", "use_cudnn": False},
        {"Output": np.einsum("nchiwj,ocij->nohw", BLOCKS, FILTER)},
    ),
    (
        "depthwise_conv2d",
        {"Input": IMAGE.transpose(0, 2, 3, 1), "Filter": FILTER[:, :1]},
        {"strides": [2, 2], "groups": 2, "dilations": [2, 2], "padding_algorithm": "SAME", "data_format": "NHWC"},
        {"Output": np.einsum("nchiwj,cij->nhwc", BLOCKS, FILTER[:, 0])},
    ),
    (
        "conv2d_transpose",
        {"Input": IMAGE, "Filter": FILTER},
        {"strides": [2, 2], "output_size": [8, 9]},
        {"Output": np.pad(np.einsum("nchw,coij->nohiwj", IMAGE, FILTER).reshape(1, 2, 8, 8), [(0, 0)] * 3 + [(0, 1)])},
    ),
    ("pool2d", IMAGE, {"pooling_type": "max", "ksize": [2, 2], "strides": [2, 2]}, BLOCKS.max((3, 5))),
    ("pool2d", IMAGE, {"pooling_type": "avg", "ksize": [2, 2], "adaptive": True}, BLOCKS.mean((3, 5))),
    (
        "pool2d",
        IMAGE,
        {"pooling_type": "avg", "ksize": [9, 9], "global_pooling": True},
        IMAGE.mean((2, 3), keepdims=True),
    ),
    ("transpose2", X, {"axis": [2, 0, 1]}, {"Out": X.transpose(2, 0, 1)} | SHAPE),
    ("reshape2", X, {"shape": (0, -1, 2)}, {"Out": X.reshape(2, 6, 2)} | SHAPE),
    ("reshape2", {"X": X, "ShapeTensor": [("a", 8 * ONE), ("b", 3 * ONE)]}, {"shape": [-1, -1]}, X.reshape(8, 3)),
    ("squeeze2", X[None, :, :1], {"axes": [-2, 1]}, {"Out": X[None, :, 0]} | SHAPE),
    ("unsqueeze2", X, {"axes": [3, 1, 1]}, {"Out": X.reshape(2, 1, 1, 3, 4, 1)} | SHAPE),
    ("expand_v2", X[:, :1], {"shape": [2, -1, 3, -1]}, np.broadcast_to(X[:, :1], (2, 2, 3, 4))),
    ("concat", {"X": [("x0", X), ("x1", Y)], "AxisTensor": ONE}, {}, np.concatenate([X, Y], 1)),
    ("unstack", X, {"axis": 0, "num": 2}, {"Y": [("y0", X[0]), ("y1", X[1])]}),
    ("split", X, {"axis": 2, "sections": [-1, 1], "num": 0}, {"Out": [("a", X[..., :3]), ("b", X[..., 3:])]}),
    ("split", X, {"axis": 2, "sections": [-1, 1]}, {"Out": [("a", X[..., :3]), ("b", X[..., 3:])]}),
    (
        "slice",
        {"Input": X},
        {"axes": [0, 2], "starts": [1, -3], "ends": [2, 99], "decrease_axis": [0], "infer_flags": [1, 1]},
        X[1, :, 1:],
    ),
    ("roll", X, {"shifts": [1, -1], "axis": [0, 2]}, np.roll(X, (1, -1), (0, 2))),
    ("tile", X, {"repeat_times": [2, 1]}, np.tile(X, (2, 1))),
    ("pad", X[0], {"paddings": [0, 1, 2, 3], "pad_value": 0.5}, np.pad(X[0], [(0, 1), (2, 3)], constant_values=0.5)),
    ("tril_triu", X, {"diagonal": -1, "lower": True}, np.tril(X, -1)),
    ("tril_triu", X, {"diagonal": 1, "lower": False}, np.triu(X, 1)),
    ("gather", {"X": X, "Index": PICKS, "Axis": ONE}, {}, X[:, PICKS]),
    ("gather", {"X": X, "Index": np.array(1)}, {}, X[1]),
    ("gather_nd", {"X": X, "Index": np.int32([[1, 2]])}, {}, X[1, 2:3]),
    ("take_along_axis", {"Input": X, "Index": LABELS}, {"Axis": 2}, {"Result": np.take_along_axis(X, LABELS, 2)}),
    ("scatter", {"X": X[0], "Ids": PICKS[:2], "Updates": Y[0, :2]}, {}, replaced(X[0], [2, 0], Y[0, :2])),
    (
        "scatter",
        {"X": X[0], "Ids": PICKS, "Updates": Y[0]},
        {"overwrite": False},
        np.stack([Y[0, 1], X[0, 1], Y[0, 0] + Y[0, 2]]),
    ),
    ("lookup_table_v2", {"W": X[0], "Ids": PICKS}, {"padding_idx": 0}, replaced(X[0, PICKS], 1, 0)),
    ("one_hot_v2", PICKS, {"depth": 4, "dtype": 5}, np.eye(4, dtype=np.float32)[PICKS]),
    ("argsort", X, {"axis": 1}, {"Indices": X.argsort(1), "Out": np.sort(X, 1)}),
    ("top_k_v2", X, {"k": 2, "largest": False}, {"Indices": X.argsort()[..., :2], "Out": np.sort(X)[..., :2]}),
    ("searchsorted", {"SortedSequence": np.arange(5), "Values": N}, {"right": True}, (N + 1).clip(0, 5)),
    ("fill_constant", {}, {"shape": [2], "value": 3.8, "dtype": 3}, np.int64([3, 3])),
    ("fill_constant", {"ShapeTensor": ONE}, {"str_value": "-inf"}, np.float32([-np.inf])),
    ("fill_any_like", X, {"value": 0.1}, np.full(X.shape, 0.1)),
    ("eye", {}, {"num_rows": 2, "num_columns": 3, "dtype": 2}, np.eye(2, 3, dtype=np.int32)),
    ("linspace", {"Start": RATE, "Stop": 3 * RATE, "Num": 3 * ONE}, {"dtype": 6}, np.float64([0.25, 0.5, 0.75])),
    (
        "softmax_with_cross_entropy",
        {"Logits": X, "Label": LABELS},
        {"soft_label": False, "numeric_stable_mode": True, "ignore_index": 1},
        {"Softmax": SOFTMAX, "Loss": -np.log(np.take_along_axis(SOFTMAX, LABELS, -1)) * (LABELS != 1)},
    ),
    ("sigmoid_cross_entropy_with_logits", {"X": X, "Label": Y / 2}, {}, np.logaddexp(0, X) - X * Y / 2),
    ("huber_loss", {"X": X, "Y": Y}, {"delta": 2.0}, {"Residual": Y - X, "Out": (Y - X) ** 2 / 2}),
    ("sgd", {"Param": X, "Grad": Y, "LearningRate": RATE}, {}, {"ParamOut": X - Y / 4}),
    (
        "momentum",
        {"Param": X, "Grad": Y, "Velocity": Y, "LearningRate": RATE},
        {"mu": 0.5, "use_nesterov": False},
        {"VelocityOut": 1.5 * Y, "ParamOut": X - 0.375 * Y},
    ),
    ("adam", *adam(0)),
    ("adamw", *adam(0.5)),
    ("dropout", X, {"dropout_prob": 0.25, "is_test": True, "fix_seed": True}, 0.75 * X),
    ("dropout", X, {"dropout_prob": 1.0, "dropout_implementation": "upscale_in_train"}, 0 * X),
]


def ported(op_type, inputs, attrs={}, outputs={}):  # noqa: B006
    @skip_check_grad_ci(reason="its tests are called below")
    class Ported(OpTest):
        def setUp(self):
            self.op_type, self.attrs = op_type, attrs
            self.inputs = inputs if isinstance(inputs, dict) else {"X": OpTest.np_dtype_to_base_dtype(inputs)}
            self.outputs = outputs if isinstance(outputs, dict) else {"Out": outputs}

    test = Ported()
    test.setUp()
    return test


@pytest.fixture(autouse=True)
def ledger():
    yield runner.ledger
    runner.ledger.clear()


def test_every_alias_is_ported():
    assert {port[0] for port in PORTS} >= ALIASES.keys()


@pytest.mark.parametrize("port", PORTS, ids=[port[0] for port in PORTS])
def test_a_ported_class_passes_and_can_fail(port, ledger):
    test = ported(*port)
    test.check_output_with_place("reference", no_check_set=test.outputs.keys() & SHAPE, check_pir=True)
    assert [result.verdict for result in ledger][:2] == ["pass", "pass"]
    if test._slots().call.op.gradient and test._slots().call.differentiable() and port[2].get("out_dtype") != 2:
        main = next(iter(test._slots().outputs))
        test.check_grad_with_place("reference", [next(iter(test.inputs))], main, check_dygraph=True)
    right = test.outputs
    for slot, value in right.items():
        if slot != "XShape" and not isinstance(value, list):
            test.outputs = right | {slot: np.asarray(value) == 0}
            with pytest.raises(AssertionError, match="the test's own expected values"):
                test.check_output_with_place("reference")


def test_given_gradients_are_rearranged_with_their_operands():
    test, g = ported("matmul_v2", {"X": X, "Y": Y}, {"trans_y": True}), X[..., :3]
    options = {"user_defined_grad_outputs": [g], "user_defined_grads": [g @ Y, g.mT @ X]}
    test.check_grad_with_place("reference", ["X", "Y"], "Out", **options)
    test = ported("cumsum", X, {"reverse": True})
    test.check_grad_with_place(
        "reference", ["X"], "Out", user_defined_grad_outputs=[Y], user_defined_grads=[Y.cumsum(-1)]
    )
    with pytest.raises(AssertionError):
        test.check_grad_with_place("reference", ["X"], "Out", user_defined_grad_outputs=[Y], user_defined_grads=[Y])


@pytest.mark.parametrize(
    ("port", "message"),
    [
        (("relu", X, {"use_mkldnn": True}), "use_mkldnn=True"),
        (("swish", X, {"beta": 2.0}), "beta=2.0"),
        (("reduce_sum", X, {"axis": 1}), "axis=1"),
        (("leaky_relu", X, {"alhpa": 0.1}), "alhpa"),
        (("cast", X, {"in_dtype": 5, "out_dtype": 2}), "in_dtype is float32"),
        (("cast", X, {"out_dtype": 32}), "out_dtype=32"),
        (("arg_max", X, {"axis": 0, "dtype": 2}), "dtype=int32"),
        (("elementwise_add", {"X": X, "Y": ROW}, {"axis": 3}), "axis=3"),
        (("elementwise_add", {"X": X}), "Y is missing"),
        (("top_k_v2", X, {"sorted": False}), "sorted=False"),
        (("pool2d", IMAGE, {"pooling_type": "avg", "ksize": [3, 3], "adaptive": True}), "adaptive=True"),
        (
            ("pool2d", IMAGE, {"pooling_type": "max", "ksize": [1, 1], "strides": [2, 2], "ceil_mode": True}),
            "ceil_mode",
        ),
        (("sigmoid_cross_entropy_with_logits", {"X": X, "Label": Y, "pos_weight": Y}), "pos_weight"),
        (("dropout", X, {"dropout_prob": 0.3}), "downgrade_in_infer"),
        (("dropout", X, {"dropout_prob": 0.0}, {"Out": X, "Mask": X > 0}), "'mask'.*no_check_set"),
    ],
)
def test_what_cannot_be_honoured_is_refused(port, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ported(*port).check_output_with_place("reference")


def test_switches_are_honoured_or_refused(ledger):
    test = ported("relu", X)
    test.check_output_with_place("reference", check_dygraph=True, check_prim=False)
    assert sum(result.cases for result in ledger) == 1
    test.check_output_with_place("reference", check_dygraph=False)
    assert sum(result.cases for result in ledger) == 3
    test.check_grad_with_place("reference", ["X"], "Out", check_prim=True)
    assert [(result.cases, "check_prim" in result.reason) for result in ledger[-2:]] == [(0, True), (1, False)]
    with pytest.raises(TypeError, match="check_everything"):
        test.check_output(check_everything=True)


def test_rough_expected_values_pass_and_the_kernel_is_still_held_to_its_bound():
    inputs = {"X": convert_float_to_uint16(X), "Y": convert_float_to_uint16(Y)}

    def check(expected, place="reference"):
        test = ported("elementwise_mul", inputs)
        test.outputs = {"Out": convert_float_to_uint16(expected)}
        test.check_output_with_place(place)

    check(X * Y)
    with pytest.raises(AssertionError, match="own expected values"):
        check(X * Y * 1.1)
    with pytest.raises(AssertionError, match="accuracy"):
        check(X * Y, oc.Place({"multiply": lambda x, y: convert_float_to_uint16(X * Y)}))


def test_bfloat16_helpers_agree_with_each_other():
    values = np.float32([1.5, -3, 256])
    assert convert_float_to_uint16(values).dtype == oc.bfloat16
    assert (convert_uint16_to_float(convert_float_to_uint16(values)) == values).all()
