"""The engine's templates as CUDA kernels. A subclass adds what differs between a GPU and the emulator."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from opconform.device_kernels import ops
from opconform.device_kernels.cuda import elementwise, movement, reduction, scan
from opconform.device_kernels.cuda.device import Kernel, Source
from opconform.device_kernels.cuda.library import Library
from opconform.device_kernels.cuda.replay import Replaying, current, replayed
from opconform.device_kernels.engine import Buffer, DTypes, Formula
from opconform.device_kernels.rows import SUM
from opconform.harness.dtypes import Array, DType, Shape, int64


class CudaEngine(Replaying):
    __hash__ = object.__hash__
    map = elementwise.map_
    reduce = reduction.reduce
    scan = scan.scan
    copy = movement.copy
    gather = movement.gather
    scatter = movement.scatter
    resample = movement.resample

    @abstractmethod
    def compile(self, source: Source) -> Kernel: ...

    @abstractmethod
    def to_host(self, x: Buffer) -> Array: ...

    def published(self, kernels: Mapping[str, ops.Kernel]) -> dict[str, ops.Kernel]:
        """The kernels as a place has them."""
        return {name: self._published(kernel) for name, kernel in kernels.items()}

    def _published(self, kernel: ops.Kernel) -> ops.Kernel:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self.selected:
                return kernel(*args, **kwargs)

        vars(run)["replayed"] = partial(replayed, self)
        return run

    def load(self, source: Source) -> Kernel:
        kernel = self.compile(source)

        def launch(grid: tuple[int, ...], block: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
            if recording := current.recording:
                recording.launches.append((kernel, grid, block, arguments))
            kernel(grid, block, arguments)

        return launch

    def empty(self, shape: Shape, dtype: DType) -> Buffer:
        array = self.allocate(shape, dtype)
        if recording := current.recording:
            recording.made.append(array)
        return array

    def download(self, x: Buffer) -> Array:
        _cannot_be_replayed()
        return self.to_host(x)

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
        _cannot_be_replayed()
        return Library(self)

    def matmul(self, x: Buffer, y: Buffer) -> Buffer:
        return self.library().matmul(x, y)

    def argsort(self, x: Buffer, count: int) -> Buffer:
        return self.library().argsort(x)[..., :count]


def _cannot_be_replayed() -> None:
    if recording := current.recording:
        recording.is_whole = False
