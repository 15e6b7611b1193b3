"""The place `array-api:MODULE`: the ops of the Python Array API standard, in any importable namespace."""

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from opconform.device_kernels.frameworks.table import Table
from opconform.harness.call import Call
from opconform.harness.dlpack import import_array
from opconform.harness.dtypes import ALL, BOOL, HALF, INT, NAME, NUMERIC, REAL, Array, DType, bfloat16, float32
from opconform.harness.errors import Unavailable, Unsupported
from opconform.harness.op import Op, all_ops
from opconform.harness.place import Kernel, Place
from opconform.harness.source import Source

STANDARD = """
equal not_equal less less_equal greater greater_equal isfinite isinf isnan signbit logical_and logical_or logical_xor
logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift where add subtract
multiply divide floor_divide remainder pow square reciprocal negative positive abs sign copysign nextafter maximum
minimum clip conj real imag ceil floor round trunc astype sqrt exp expm1 log log1p log2 log10 logaddexp hypot sin cos
tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh sum prod mean var std max min argmax argmin all any
count_nonzero vector_norm cumulative_sum cumulative_prod diff matmul vecdot tensordot reshape permute_dims
matrix_transpose moveaxis expand_dims squeeze broadcast_to concat stack unstack flip roll repeat tile tril triu take
take_along_axis nonzero sort argsort searchsorted isin unique_values unique_counts unique_inverse unique_all full
full_like zeros zeros_like ones ones_like arange linspace eye meshgrid
"""
# Where the standard defines an op for fewer dtypes than the catalogue does.
_STANDARD_DTYPES = {
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "max", "min"), REAL),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), BOOL),
    **dict.fromkeys(("sum", "prod"), NUMERIC),
    "isin": INT,
}
_BY_KEYWORD = {"expand_dims": ("axis",), "clip": ("min", "max")}  # as every version of the standard takes them
_SCALARS_SINCE = "2024.12"
_LATEST = "2025.12"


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
    dtypes, linalg = _dtypes(xp), getattr(xp, "linalg", None)
    names = [name for name in STANDARD.split() if hasattr(linalg if name == "vector_norm" else xp, name)]
    kernels = {name: _kernel(all_ops()[name], xp, dtypes) for name in names}
    return Place(
        kernels,
        dtypes={name: [dtype for dtype in _STANDARD_DTYPES.get(name, ALL) if dtype in dtypes] for name in kernels},
        traits=_traits(xp),
        libraries=dict.fromkeys(kernels, module),
        to_device=lambda array: _to_device(xp, array, dtypes),
        to_host=_to_host,
        script=lambda call, via: _script(module, call, via),
        takes_scalars=getattr(xp, "__array_api_version__", _SCALARS_SINCE) >= _SCALARS_SINCE,
        forkable="jax" not in sys.modules,
        version=str(getattr(xp, "__version__", "")),
    )


def _traits(xp: Any) -> list[str]:
    """The standard lets a namespace choose its default integers, and say which it chose."""
    info: Any = xp.__array_namespace_info__() if hasattr(xp, "__array_namespace_info__") else None
    defaults = info.default_dtypes() if hasattr(info, "default_dtypes") else {}
    traits = {"indexing": "int32_indices", "integral": "int32_sums"}
    return [trait for role, trait in traits.items() if str(defaults.get(role)).endswith("int32")]


def _kernel(op: Op, xp: Any, dtypes: dict[DType, Any]) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        call = Call.received(op, args, kwargs)
        if getattr(xp, "__array_api_version__", _LATEST) < _LATEST and _is_new(call):
            raise Unsupported(f"the standard has this call only from version {_LATEST}")
        theirs = {key: _their_dtype(each, dtypes) for key, each in call.arguments.items() if isinstance(each, np.dtype)}
        return eval(_compiled(_expression(call)), {"xp": xp} | call.arguments | theirs)

    return kernel


def _is_new(call: Call) -> bool:
    if call.op.name == "permute_dims":
        return any(axis < 0 for axis in call.arguments["axes"])
    return call.op.name == "expand_dims" and isinstance(call.arguments["axis"], tuple)


@cache
def _compiled(expression: str) -> Any:
    return compile(expression, "<array-api>", "eval")


def _expression(call: Call) -> str:
    """A default is left for the namespace to supply, so that a wrong one shows."""
    op, words = call.op, []
    for name, parameter in op.parameters.items():
        if not (parameter.keyword_only or name in _BY_KEYWORD.get(op.name, ())):
            words.append(f"*{name}" if op.name == "meshgrid" else name)
        elif not (type(value := call.arguments[name]) is type(parameter.default) and value == parameter.default):
            words.append(f"{name}={name}")
    namespace = "xp.linalg" if op.name == "vector_norm" else "xp"
    return f"{namespace}.{op.name}({', '.join(words)})"


def _script(module: str, call: Call, via: str) -> Source:
    setup = f"import {module} as xp"
    if _is_local(module):
        setup = f"import sys\nsys.path.append({os.getcwd()!r})\n{setup}"
    table = Table(__name__, {call.op.name: _expression(call)}, _moved, "fetched(xp, each)", setup=setup)
    source = table.script(call, via)
    dtypes = [f"{name} = getattr(xp, {name})" for name, each in call.arguments.items() if isinstance(each, np.dtype)]
    return source._replace(moves="\n".join([source.moves, *dtypes]).strip())


def _is_local(module: str) -> bool:
    return Path(getattr(sys.modules[module], "__file__", None) or "").parent == Path.cwd()


def _moved(name: str, array: Array) -> str:
    return f"moved(xp, {name}, '{array.dtype}')"


def moved(xp: Any, array: Array, dtype: str) -> Any:
    try:
        return xp.asarray(array, dtype=getattr(xp, dtype))
    except (TypeError, ValueError, BufferError):
        return xp.asarray(array.copy(), dtype=getattr(xp, dtype))


def fetched(xp: Any, array: Any) -> Any:
    array = xp.astype(array, xp.float32) if "bfloat16" in str(array.dtype) else array
    return np.from_dlpack(array) if hasattr(array, "__dlpack__") else np.asarray(array)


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
