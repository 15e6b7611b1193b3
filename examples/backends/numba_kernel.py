"""A Numba kernel as the catalogue's sigmoid: `opconform run --place examples/backends/numba_kernel.py`."""

import math

import numba

sigmoid = numba.vectorize(["float32(float32)", "float64(float64)"])(lambda x: 1 / (1 + math.exp(-x)))
KERNELS, DTYPES = {"sigmoid": sigmoid}, ["float32", "float64"]
