"""CuPy's products, sorts and searches, kept away from the inputs on which they differ from NumPy's."""

from math import nan
from typing import Any, NamedTuple

from opconform.device_kernels.cuda.device import Device
from opconform.device_kernels.cuda.elementwise import map_
from opconform.device_kernels.engine import Buffer
from opconform.device_kernels.formulas.arithmetic import identity
from opconform.device_kernels.formulas.trace import Value, where
from opconform.harness.dtypes import DType, accumulator, float64


class Library(NamedTuple):
    device: Device

    def matmul(self, x: Buffer, y: Buffer) -> Buffer:
        """Always a batched product of at least float32, which CuPy hands to cuBLAS with TF32 off.

        Its unbatched path obeys CUPY_TF32 and flushes subnormals in a dot product; its batched one lacks bfloat16.
        """
        wide = accumulator(x.dtype)
        product = self.device.arrays.matmul(self._as(x, wide)[None], self._as(y, wide)[None])
        return self._as(product[0], x.dtype)

    def argsort(self, keys: Buffer) -> Buffer:
        return self.device.arrays.argsort(keys, -1, "stable")

    def sort(self, x: Buffer, axis: int, kind: str | None) -> Buffer:
        return self.device.arrays.sort(self._sortable(x, x.dtype), axis, kind)

    def searchsorted(self, x: Buffer, y: Buffer, side: str) -> Buffer:
        return self.device.arrays.searchsorted(self._sortable(x), self._sortable(y), side)

    def isin(self, x: Buffer, y: Buffer, *, invert: bool) -> Buffer:
        return self.device.arrays.isin(self._sortable(x), self._sortable(y), invert=invert)

    def unique(self, x: Buffer, **options: bool) -> Any:
        found = self.device.arrays.unique(self._sortable(x), **options)
        return (self._as(found[0], x.dtype), *found[1:]) if isinstance(found, tuple) else self._as(found, x.dtype)

    def _sortable(self, x: Buffer, dtype: DType = float64) -> Buffer:
        """CuPy's radix sort puts a negative NaN first, and its comparisons flush subnormals, except in float64."""
        return map_(self.device, _positive_nan, dtype, x) if x.dtype.kind == "f" else x

    def _as(self, x: Buffer, dtype: DType) -> Buffer:
        return x if x.dtype == dtype else map_(self.device, identity, dtype, x)


def _positive_nan(x: Value) -> Value:
    return where(x != x, nan, x)
