"""The place `numpy`: NumPy as it stands."""

from typing import Any

import numpy as np

from opconform.device_kernels.frameworks.numpy_like import numpy_like
from opconform.device_kernels.frameworks.spellings import cuts, given, refuse, require, slices  # noqa: F401
from opconform.device_kernels.frameworks.table import Table
from opconform.harness.dtypes import ALL, bfloat16
from opconform.harness.errors import Unavailable
from opconform.harness.place import Place

EXPRESSIONS = numpy_like("np") | {
    "astype": "refuse('bfloat16, which ml_dtypes converts to') if dtype == 'bfloat16' else x.astype(dtype)",
    "scatter": "scatter(x, indices, updates, axis)",
    "uniform": "drawn(dtype) and np.random.default_rng(seed % 2**64).uniform(low, high, shape)",
    "normal": "drawn(dtype) and np.random.default_rng(seed % 2**64).normal(mean, std, shape)",
}


def scatter(x: Any, indices: Any, updates: Any, axis: int) -> Any:
    out = x.copy()
    np.put_along_axis(out, indices, updates, axis)
    return out


def drawn(dtype: Any) -> bool:
    return require(dtype == "float64", "random values other than float64")


def place(argument: str) -> Place:
    if argument:
        raise Unavailable(f"it takes nothing after a colon, and got {argument!r}")
    return Table(__name__, EXPRESSIONS, lambda name, array: name).place(
        dtypes=[dtype for dtype in ALL if dtype != bfloat16],  # whose loops are ml_dtypes', not NumPy's
        library="numpy",
        takes_scalars=True,
        version=np.__version__,
    )
