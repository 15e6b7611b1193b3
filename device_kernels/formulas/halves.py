"""Half types to and from float32 by integer arithmetic, for targets with no instruction that does it."""

import numpy as np

from opconform.device_kernels.formulas.trace import Value, where
from opconform.harness.dtypes import DType, bfloat16, float32

_UINT16, _UINT32 = np.dtype(np.uint16), np.dtype(np.uint32)


def decode(x: Value) -> Value:
    bits = x.view(_UINT16).astype(_UINT32)
    if x.dtype == bfloat16:
        return (bits << 16).view(float32)
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.view(float32) * 2.0**112).view(_UINT32)  # rebiases the exponent, and normalizes a subnormal
    return (where(shifted >= 0x7C00 << 13, shifted | 0x7F80_0000, finite) | (bits & 0x8000) << 16).view(float32)


def encode(x: Value, dtype: DType) -> Value:
    """Round to nearest, ties to even."""
    bits = x.view(_UINT32)
    if dtype == bfloat16:
        return (where(x != x, 0x7FC0_0000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(_UINT16).view(dtype)
    size = bits & 0x7FFF_FFFF
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    subnormal = (abs(x) + 0.5).view(_UINT32) & 0x7FF  # at 0.5, float32 steps by the smallest float16
    finite = where(abs(x) < 2.0**-14, subnormal, normal)
    encoded = where(x != x, 0x7E00, where(abs(x) >= 2.0**16, 0x7C00, finite))
    return (encoded | bits >> 16 & 0x8000).astype(_UINT16).view(dtype)
