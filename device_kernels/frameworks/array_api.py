"""The place `array-api:MODULE`: the ops of the Python Array API standard, in any importable namespace."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from opconform.harness.dlpack import import_array
from opconform.harness.dtypes import ALL, BOOL, HALF, INT, NAME, NUMERIC, REAL, Array, DType, bfloat16, float32
from opconform.harness.errors import Unavailable, Unsupported
from opconform.harness.op import all_ops
from opconform.harness.place import Kernel, Place

STANDARD = """
equal not_equal less less_equal greater greater_equal isfinite isinf isnan signbit logical_and logical_or logical_xor
logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift where add subtract
multiply divide floor_divide remainder pow square reciprocal negative positive abs sign copysign nextafter maximum
minimum clip conj real imag ceil floor round trunc astype sqrt exp expm1 log log1p log2 log10 logaddexp hypot sin cos tan
asin acos atan atan2 sinh cosh tanh asinh acosh atanh sum prod mean var std max min argmax argmin all any count_nonzero
vector_norm cumulative_sum cumulative_prod diff matmul vecdot tensordot reshape permute_dims matrix_transpose moveaxis
expand_dims squeeze broadcast_to concat stack unstack flip roll repeat tile tril triu take take_along_axis nonzero sort
argsort searchsorted isin unique_values unique_counts unique_inverse unique_all full full_like zeros zeros_like ones
ones_like arange linspace eye meshgrid
"""
# Where the standard defines an op for fewer dtypes than the catalogue does.
_STANDARD_DTYPES = {
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "max", "min"), REAL),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), BOOL),
    **dict.fromkeys(("sum", "prod"), NUMERIC),
    "isin": INT,
}
_SCALARS_SINCE = "2024.12"


def place(module: str) -> Place:
    if not module:
        raise Unavailable("name the namespace, as in array-api:array_api_strict")
    sys.path.append(os.getcwd())  # as `python -m` would
    try:
        xp = import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error}; install it, or put its folder on PYTHONPATH") from error
    if not hasattr(xp, "asarray"):
        raise Unavailable(f"{module} is not an Array API namespace: it has no asarray")
    dtypes, kernels = _dtypes(xp), standard_kernels(xp)
    return Place(
        kernels,
        dtypes={name: [dtype for dtype in _STANDARD_DTYPES.get(name, ALL) if dtype in dtypes] for name in kernels},
        libraries=dict.fromkeys(kernels, module),
        to_device=lambda array: _to_device(xp, array, dtypes),
        to_host=_to_host,
        takes_scalars=getattr(xp, "__array_api_version__", _SCALARS_SINCE) >= _SCALARS_SINCE,
        forkable="jax" not in sys.modules,
        version=str(getattr(xp, "__version__", "")),
    )


def standard_kernels(xp: Any, their_dtype: Callable[[DType], Any] | None = None) -> dict[str, Kernel]:
    """Each of the standard's functions that the namespace has."""
    homes = {name: getattr(xp, "linalg", None) if name == "vector_norm" else xp for name in STANDARD.split()}
    dtypes = {} if their_dtype else _dtypes(xp)
    convert = their_dtype or (lambda dtype: _their_dtype(dtype, dtypes))
    return {
        name: _kernel(name, home, convert) for name, home in homes.items() if name in all_ops() and hasattr(home, name)
    }


def _kernel(name: str, home: Any, their_dtype: Callable[[DType], Any]) -> Kernel:
    op = all_ops()[name]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # A default is left for the namespace to supply, so that a wrong one shows.
        kwargs = {key: value for key, value in kwargs.items() if not _is_default(value, op.parameters[key].default)}
        kwargs = {key: their_dtype(value) if isinstance(value, np.dtype) else value for key, value in kwargs.items()}
        args = tuple(their_dtype(value) if isinstance(value, np.dtype) else value for value in args)
        function = getattr(home, name)
        if name == "expand_dims":
            return function(args[0], axis=args[1])  # keyword-only before 2025.12
        if name == "clip":
            return function(
                args[0],
                **{key: bound for key, bound in zip(("min", "max"), args[1:], strict=True) if bound is not None},
            )
        return function(*(args[0] if name == "meshgrid" else args), **kwargs)

    return kernel


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _dtypes(xp: Any) -> dict[DType, Any]:
    """The half types are not in the standard, so its inspection API does not list them."""
    listed = xp.__array_namespace_info__().dtypes() if hasattr(xp, "__array_namespace_info__") else NAME.values()
    return {
        dtype: getattr(xp, name)
        for dtype, name in NAME.items()
        if hasattr(xp, name) and (name in listed or dtype in HALF)
    }


def _their_dtype(dtype: DType, dtypes: dict[DType, Any]) -> Any:
    if dtype not in dtypes:
        raise Unsupported(f"the namespace has no {dtype}")
    return dtypes[dtype]


def _to_device(xp: Any, array: Array, dtypes: dict[DType, Any]) -> Any:
    dtype = _their_dtype(array.dtype, dtypes)
    try:
        return xp.asarray(array)  # which keeps the strides, where the namespace has them
    except (TypeError, ValueError, BufferError):  # not every namespace takes negative strides or NumPy's bfloat16
        return xp.asarray(np.array(array, float32 if array.dtype == bfloat16 else None, order="C"), dtype=dtype)


def _to_host(array: Any) -> Array:
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    try:
        return import_array(array)
    except (AttributeError, TypeError, BufferError, RuntimeError):  # some namespaces speak only NumPy's own protocol
        return np.asarray(array)
