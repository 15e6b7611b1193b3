"""A whole backend. Check it with `opconform run --place examples/backends/small_backend.py`."""

import numpy as np


def wide(x):
    return x.astype(np.float64)


def softmax(x, *, axis):
    weights = np.exp(wide(x) - x.max(axis, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


KERNELS = {
    "add": lambda x, y: x + y,
    "less_equal": lambda x, y: x <= y,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": lambda x: np.tanh(wide(x)).astype(x.dtype),
    "softmax": softmax,
}
GRADIENTS = {
    "relu": lambda g, x: np.where(x > 0, g, 0),
    "tanh": lambda g, x: (g / np.cosh(wide(x)) ** 2).astype(x.dtype),
}
DTYPES = ["float16", "float32"]
