"""One function makes a test class for each comparison op and dtype."""

import numpy as np

import opconform
from opconform import OpTest


def make_test_class(op_type, dtype, expected):
    function = getattr(opconform, op_type)

    def draw(*shape):
        return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)

    class Comparison(OpTest):
        def setUp(self):
            x, y = draw(10, 7), draw(7, 10).T
            self.op_type = op_type
            self.inputs = {"X": x, "Y": y}
            self.outputs = {"Out": expected(x, y)}

        def test_output(self):
            self.check_output()

        def test_errors(self):
            tensor = opconform.to_tensor(draw(2))
            with opconform.program_guard(opconform.Program()):
                x, y = opconform.data("x", [2], dtype), opconform.data("y", [2], dtype)
                other_kind = opconform.data("z", [2], "int16" if dtype.startswith("float") else "float32")
                for attribute in ({"axis": True}, {"force_cpu": 1}, {"cond": 1}):
                    self.assertRaises(TypeError, function, x, y, **attribute)
                self.assertRaises(TypeError, function, x, other_kind)
                self.assertRaises(TypeError, function, other_kind, x)
                self.assertRaises(TypeError, function, x, tensor)
                self.assertRaises(ValueError, function, x, opconform.data("longer", [3], dtype))

        def test_eager(self):
            x, y = self.inputs.values()
            out = function(opconform.to_tensor(x), opconform.to_tensor(y))
            np.testing.assert_array_equal(out.numpy(), self.outputs["Out"], strict=True)

        def test_broadcast(self):
            for shapes in ([(1, 2, 1, 3), (1, 2, 3)], [(1, 2, 3), (1, 2, 1, 3)], [(5,), (3, 1)]):
                x, y = (draw(*shape) for shape in shapes)
                with opconform.program_guard(opconform.Program()):
                    out = function(opconform.data("x", x.shape, dtype), opconform.data("y", y.shape, dtype))
                    (result,) = opconform.Executor("cpu").run(feed={"x": x, "y": y}, fetch_list=[out])
                self.assertEqual(out.shape, result.shape)
                np.testing.assert_array_equal(result, expected(x, y), strict=True)

        def test_name(self):
            with opconform.program_guard(opconform.Program()):
                out = function(x=opconform.data("x", [4], dtype), y=opconform.data("y", [4], dtype), name="verdict")
            self.assertIn("verdict", out.name)

    Comparison.__name__ = Comparison.__qualname__ = f"Test_{op_type}_{dtype}"
    globals()[Comparison.__name__] = Comparison


for op_type in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
    for dtype in ("float32", "float64", "int32", "int64"):
        make_test_class(op_type, dtype, getattr(np, op_type))
