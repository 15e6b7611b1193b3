"""The worst error of our float32 elementary kernels over all 2^32 inputs, against our own float64 kernels.

That reference is several times faster than the suite's, which `opconform run --level exhaustive` uses.
"""

import sys

import numpy as np

from opconform.device_kernels.cpu.map import map_
from opconform.device_kernels.formulas.floats import at_least, isfinite
from opconform.device_kernels.formulas.trace import INDEX, where
from opconform.device_kernels.ops.elementwise import FORMULAS
from opconform.harness.dtypes import float32, float64

NAMES = (
    "rsqrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc erfinv"
)
CHUNK = 2**18


def worst_ulp(formula) -> float:
    def error(index, start):
        x = (index + start).astype(np.dtype("int32")).view(float32)
        got, want = formula(x), formula(x.astype(float64))
        rounded = want.astype(float32)
        spacing = at_least((abs(want).bits & (0x7FF << 52)).view(float64), 2.0**-126) * 2.0**-23
        ulps = (abs(got.astype(float64) - want) / spacing).astype(float32)
        agree = ((got == rounded) & ~isfinite(rounded)) | ((got != got) & (rounded != rounded))
        return where(agree, 0, where(ulps != ulps, np.inf, ulps))

    errors = np.empty(CHUNK, float32)
    return max(map_(error, None, INDEX, start, out=errors).max() for start in range(0, 2**32, CHUNK))


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES.split():
        print(f"{name:7} {worst_ulp(FORMULAS[name]):.2f}", flush=True)
