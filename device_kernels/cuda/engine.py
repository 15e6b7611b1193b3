"""The engine's templates as CUDA kernels. A subclass adds the rest of `Device`: a GPU's, or the emulator's."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opconform.device_kernels.cuda import elementwise, movement, reduction, scan
from opconform.device_kernels.cuda.device import Device
from opconform.device_kernels.cuda.library import Library
from opconform.device_kernels.engine import Buffer, DTypes, Formula
from opconform.device_kernels.rows import SUM
from opconform.harness.dtypes import Array, int64


class CudaEngine(Device):
    __hash__ = object.__hash__
    map = elementwise.map_
    reduce = reduction.reduce
    scan = scan.scan
    copy = movement.copy
    gather = movement.gather
    scatter = movement.scatter
    resample = movement.resample

    def mapper(self, formula: Formula, dtype: DTypes | None = None) -> Callable[..., Any]:
        return partial(self.map, formula, dtype, c_order=False)

    def reducer(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        return partial(kernel, self)

    def replay(self, plans: Callable[..., Any]) -> Callable[..., Any]:
        return plans

    def item(self, x: Buffer) -> Any:
        return self.download(x).item()

    def upload(self, values: Array) -> Buffer:
        """Flat, because CuPy turns a -0.0 of rank 0 into 0.0."""
        return self.arrays.asarray(values.reshape(-1)).reshape(values.shape)

    def compress(self, mask: Buffer, x: Buffer | None) -> Buffer:
        ranks = self.empty((mask.size,), int64)
        self.scan(SUM, ranks, mask.reshape(-1), axis=0)
        out = self.empty((self.item(ranks[-1:]) if mask.size else 0,), int64 if x is None else x.dtype)
        if out.size:
            movement.compress(self, mask, ranks, x, out)
        return out

    def library(self) -> Library:
        return Library(self)

    def matmul(self, x: Buffer, y: Buffer) -> Buffer:
        return self.library().matmul(x, y)

    def argsort(self, x: Buffer, count: int) -> Buffer:
        return self.library().argsort(x)[..., :count]
