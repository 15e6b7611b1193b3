"""A hand-written test. It runs under `opconform run FILE`, pytest and unittest."""

import numpy as np

from opconform import OpTest


class TestLessEqualTies(OpTest):
    def setUp(self):
        self.op_type = "less_equal"
        self.inputs = {"X": np.float32([1, 2, -0.0, np.nan]), "Y": np.float32([1, 1, 0.0, np.nan])}
        self.outputs = {"Out": np.array([True, False, True, False])}  # optional: the reference supplies it

    def test_output(self):
        self.check_output()


class TestTanhGradient(OpTest):
    def setUp(self):
        self.op_type = "tanh"
        self.inputs = {"X": np.linspace(-4, 4, 33, dtype=np.float32)}

    def test_gradient(self):
        self.check_grad(["X"], "Out")
