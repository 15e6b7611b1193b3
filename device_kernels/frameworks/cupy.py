"""The place `cupy:N`: CuPy's own kernels."""

# ruff: noqa: F401 - the expressions use these names

from typing import Any

import cupy
import cupyx
import ml_dtypes
import numpy as np
from cupyx.scipy import special

from opconform.device_kernels.frameworks.numpy_like import numpy_like
from opconform.device_kernels.frameworks.spellings import cuts, given, refuse, require, slices
from opconform.device_kernels.frameworks.table import Table, alike
from opconform.harness.dtypes import Array
from opconform.harness.errors import Unavailable
from opconform.harness.memory import split_view
from opconform.harness.place import Place

_LACKING = ("vector_norm", "vecdot", "unstack")
EXPRESSIONS = {name: expression for name, expression in numpy_like("cupy").items() if name not in _LACKING} | {
    **alike("special.{}(x)", "erf erfc erfinv sigmoid=expit log_sigmoid=log_expit"),
    **alike("special.{}(x, axis)", "softmax log_softmax"),
    "isin": "refuse('a scalar') if np.isscalar(x) or np.isscalar(y) else cupy.isin(x, y, invert=invert)",
    "rsqrt": "cupyx.rsqrt(x)",
    "logsumexp": "special.logsumexp(x, axis, keepdims=keepdims)",
    "count_nonzero": "refuse('keepdims') if keepdims else cupy.count_nonzero(x, axis)",
    **alike("refuse('descending') if descending else cupy.{}(x, axis, 'stable')", "sort argsort"),
}


def place(argument: str) -> Place:
    if not (argument.isdecimal() or argument == ""):
        raise Unavailable(f"expected a device number after the colon, as in cupy:0, and got {argument!r}")
    number = int(argument or 0)
    try:
        properties = cupy.cuda.runtime.getDeviceProperties(number)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Unavailable(f"no GPU number {number} was found ({error}); it needs an NVIDIA GPU and driver") from error
    device = cupy.cuda.Device(number)
    device.use()
    table = Table(
        __name__, EXPRESSIONS, _moved, "each.get()", {"device": number}, setup="cupy.cuda.Device(device).use()"
    )
    return table.place(
        traits=("flushes_subnormals", "unchecked_indices", "nondeterministic"),
        library="cupy",
        to_device=lambda array: _to_device(array, device),
        to_host=cupy.asnumpy,
        synchronize=device.synchronize,
        takes_scalars=True,
        is_unsupported=lambda error: isinstance(error, TypeError) and str(error).startswith("Wrong type ("),
        make_dense=cupy.ascontiguousarray,
        forkable=False,
        version=cupy.__version__,
        hardware=properties["name"].decode(),
    )


def _to_device(array: Array, device: Any) -> Any:
    device.use()
    buffer, offset, shape, strides = split_view(array)
    return view(cupy.asarray(buffer), offset, shape, strides)


def view(buffer: Any, offset: int, shape: Any, strides: Any) -> Any:
    step = buffer.itemsize
    return cupy.ndarray(shape, buffer.dtype, buffer.data + offset * step, tuple(each * step for each in strides))


def _moved(name: str, array: Array) -> str:
    _, offset, shape, strides = split_view(array)
    dtype = "ml_dtypes.bfloat16" if array.dtype.kind == "V" else f"'{array.dtype}'"
    if array.flags.c_contiguous and not offset:
        return f"cupy.asarray({name}.astype({dtype}))"
    return f"view(cupy.asarray({name}.base.astype({dtype})), {offset}, {shape}, {strides})"
