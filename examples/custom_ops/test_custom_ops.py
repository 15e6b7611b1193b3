"""Tests of ops that have no reference: the test gives the outputs, and gradients are held to the forward kernel."""

from pathlib import Path

import numpy as np

import opconform
from opconform import OpTest

HERE = Path(__file__).parent
opconform.load("relus", HERE / "relus.cc")
opconform.load("tour", HERE / "tour.cc")


class TestRelu2(OpTest):
    def setUp(self):
        self.op_type = "relu2"
        self.inputs = {"X": np.float32([[-1, 1, 0], [1, -1, -1]])}
        self.outputs = {"Out": np.float32([[0, 1, 0], [1, 0, 0]])}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestFrexp(OpTest):
    def setUp(self):
        x = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
        mantissa, exponent = np.frexp(x)
        self.op_type = "frexp"
        self.inputs = {"X": x}
        self.outputs = {"Exponent": exponent, "Mantissa": mantissa}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Mantissa")
