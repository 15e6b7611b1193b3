"""What a device provides so that every op runs on it: a few loop templates, filled in with traced formulas.

An op is written once, in `ops/`, as calls on an engine. It touches arrays only through `shape`, `strides`, `dtype`,
views (basic indexing, `transpose`, a `reshape` that needs no copy) and the engine.

The templates share these rules:
- Operands are arrays of any strides, which broadcast against each other, or Python scalars. A scalar is a run-time
  argument, so its value compiles nothing: like a literal, it takes the dtype of whatever it meets.
- A half operand reaches the formula as float32, and each result is rounded once, to its entry of `dtype`.
- A formula with one result takes one `dtype` and gives one array; with a tuple of results, a tuple of each.
- Formulas key the caches by identity: they live at module level, or come from a cached factory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from opconform.device_kernels.regions import Launch, Lookup, Pooling, Region, Taps
from opconform.harness.dtypes import Array, DType, Scalar, Shape

Buffer: TypeAlias = Any  # a NumPy or CuPy array
Operand: TypeAlias = Buffer | Scalar
Formula: TypeAlias = Callable[..., Any]
DTypes: TypeAlias = DType | tuple[DType, ...]
Axis: TypeAlias = int | tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Monoid:
    """An associative way to merge states, each a tuple of values.

    `combine(*earlier, *later)` is a formula that gives the merged state. `identity(*dtypes)` gives the state that
    changes nothing, as Python scalars.
    """

    combine: Formula
    identity: Callable[..., tuple[Scalar, ...]]


class Engine(Protocol):
    def empty(self, shape: Shape, dtype: DType) -> Buffer:
        """A new C-ordered array."""

    def view(self, x: Buffer, shape: Shape, strides: tuple[int, ...]) -> Buffer:
        """The memory of `x`, from its first element on, under other strides in bytes."""

    def item(self, x: Buffer) -> Any:
        """The value of a one-element array as a Python scalar. It waits for the device."""

    def map(self, formula: Formula, dtype: DTypes, *operands: Operand, out: Any = None) -> Any:
        """`formula(*operands)` at each element. With `out` (views of any strides), the results are written there."""

    def mapper(self, formula: Formula, dtype: DTypes | None = None) -> Callable[..., Any]:
        """`map` bound ahead of time, for the least overhead. Its results may follow the operands' memory order."""

    def reduce(self, formula: Formula, dtype: DTypes, *operands: Operand, axis: Axis, keepdims: bool = False) -> Any:
        """`formula(row, *operands)` on each row, which is the elements along `axis` (negative and None allowed).

        `row` is a `rows.Row`: `row.sum(term)`, `row.max(term)` or `row.fold(monoid, *terms)` merges a term over the
        row, in an order that depends on the layout alone, and later terms may use the result. A result made only of
        folds and scalars has one element per row; any other has the operands' shape. So this is both the plain
        reduction and the fused row-wise loop:

            def softmax(row, x):
                weight = exp(x - row.max(x))
                return weight / row.sum(weight)
        """

    def reducer(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """`partial(kernel, self)`, or the same with less overhead.

        The kernel uses only its arrays' `shape`, `ndim`, `dtype` and `transpose`, and returns the result of a `reduce`.
        """

    def scan(self, monoid: Monoid, out: Buffer, *terms: Buffer, axis: int) -> None:
        """Merge the states `terms` in order along `axis`, and write the first value of each running state to `out`.

        The terms have `out`'s shape, and are converted to `accumulator(out.dtype)`. The monoid need not commute.
        """

    def matmul(self, x: Buffer, y: Buffer) -> Buffer:
        """The library's product of stacks of matrices of one dtype. Half types accumulate in float32."""

    def argsort(self, x: Buffer, count: int) -> Buffer:
        """The first `count` int64 indices of the library's stable ascending sort of integers along the last axis."""

    def library(self) -> Any:
        """NumPy or CuPy, for `sort`, `searchsorted`, `isin` and `unique`."""

    def upload(self, values: Array) -> Buffer:
        """A C-ordered host array on the device, to be read only."""

    def download(self, x: Buffer) -> Array:
        """An array on the host, to be read only."""

    def compress(self, mask: Buffer, x: Buffer | None) -> Buffer:
        """The elements of `x` where the bool `mask` is true, or without `x` their int64 positions. Both are dense."""

    def replay(self, plans: Any) -> Callable[..., Any]:
        """The `plan.Plans` itself, or a callable that does the same with less overhead."""

    # These four prepare a launch, once per plan (see `plan.py`), and are never given an empty iteration.

    def copy(self, moves: Sequence[tuple[Region, Region]]) -> Launch:
        """Copy the bits of each (target, source) pair of one shape, in any order. All have one item size."""

    def gather(self, out: Region, source: Lookup) -> Launch:
        """`out[p] = source[p]`, bit for bit."""

    def scatter(self, target: Lookup, updates: Region, add: bool) -> Launch:
        """`target[p] = updates[p]`, where one whole element wins among duplicates; or, with `add`, `+=`.

        For `add` the target is in `accumulator(updates.dtype)`. Elements collide only along axes where `target.base`
        has stride 0.
        """

    def resample(self, out: Region, x: Region, rows: Taps, columns: Taps, pooling: Pooling) -> Launch:
        """Pool dense floats `x[plane, row, column, channel]` over each output's row taps crossed with its column taps.

        "sum": the sum of `row weight * column weight * x` over the product of the two divisors, in `accumulator`.
        "max": the largest, NaN above all, or -inf if there is no tap. "argmax": the int64 position within the plane of
        the first largest, or -1.
        """
