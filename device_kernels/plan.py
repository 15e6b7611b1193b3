"""Data movement that is planned once per layout, so that a call only allocates and launches."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.regions import Launch, Lookup, Pooling, Region, Taps
from opconform.harness.dtypes import Array, DType, Shape

Planner: TypeAlias = Callable[..., Region | Sequence[Region]]

MAX_PLANS = 256  # per kernel
_PLAIN = frozenset({int, str, type(None)})


class Step(NamedTuple):
    launch: Launch
    checked: Lookup | None = None  # indices from the user, for which to raise


class Plan:
    """The allocations and launches of one call. Its arrays are numbered: the operands, then those that it adds."""

    def __init__(self, engine: Engine, planner: Planner, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.engine = engine
        self.count = 0
        self.added: list[Buffer | tuple[Any, ...]] = []
        self.steps: list[Step] = []
        self.result = planner(
            self, *self._described(args), **dict(zip(named, self._described([*named.values()]), strict=True))
        )

    def empty(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> Region:
        """Dense, in C order or under `strides`, which only the CPU's engine takes."""
        if prod(shape) * dtype.itemsize >= 2**62:
            raise ValueError(f"an array of shape {list(shape)} is too big")
        self.added.append((shape, dtype, strides) if strides else (shape, dtype))
        region = Region.dense(self._next(), dtype, shape)
        return region._replace(strides=strides) if strides else region

    def constant(self, values: Array) -> Region:
        self.added.append(self.engine.upload(np.asarray(values, order="C")))
        return Region.dense(self._next(), values.dtype, values.shape)

    def full(self, shape: Shape, value: Array) -> Region:
        return self.copied(self.constant(value).broadcast_to(shape))

    def zeros(self, shape: Shape, dtype: DType) -> Region:
        return self.full(shape, np.zeros((), dtype))

    def copied(self, x: Region, shape: Shape | None = None) -> Region:
        """A new array of the elements of `x` in C order."""
        out = self.empty(x.shape if shape is None else shape, x.dtype)
        self.copy([(out.reshape(x.shape), x)])
        return out

    def dense(self, x: Region) -> Region:
        return x if x.is_dense else self.copied(x)

    def copy(self, moves: Iterable[tuple[Region, Region]]) -> None:
        """Sources broadcast to their targets, which do not overlap."""
        if pairs := [(target, source.broadcast_to(target.shape)) for target, source in moves if target.size]:
            self.steps.append(Step(self.engine.copy(pairs)))

    def gather(self, out: Region, source: Lookup, given: Region | None = None) -> None:
        """`given`: the indices before they were broadcast, if they are the user's and so may be out of range."""
        if out.size:
            self.steps.append(Step(self.engine.gather(out, source), None if given is None else source))
        elif given is not None:
            self._check(source, given)

    def scatter(self, target: Lookup, updates: Region, given: Region | None = None, *, add: bool) -> None:
        if updates.size:
            self.steps.append(Step(self.engine.scatter(target, updates, add), None if given is None else target))
        elif given is not None:
            self._check(target, given)

    def resample(self, out: Region, x: Region, rows: Taps, columns: Taps, pooling: Pooling) -> None:
        if out.size:
            self.steps.append(Step(self.engine.resample(out, x, rows, columns, pooling)))

    def run(self, operands: Sequence[Buffer]) -> Any:
        """The whole arrays that the result lies in."""
        arrays = [*operands, *[self.engine.empty(*each) if type(each) is tuple else each for each in self.added]]
        for launch, checked in self.steps:
            failed = launch(*arrays)
            if checked is not None and failed:
                raise self._out_of_range(checked, arrays)
        if isinstance(self.result, Region):
            return arrays[self.result.array]
        return tuple([arrays[region.array] for region in self.result])

    def _described(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self._described, value))
        return Region(self._next(), value.dtype, value.shape, value.strides) if is_array(value) else value

    def _next(self) -> int:
        self.count += 1
        return self.count - 1

    def _check(self, lookup: Lookup, given: Region) -> None:
        """An index is out of range even when it would move nothing, so it is made to fetch a dummy."""
        if given.size:
            shape, still = given.shape[:-1], (0,) * len(lookup.lengths)
            dummy = self.constant(np.zeros((), np.uint32)).broadcast_to(shape)
            self.gather(self.empty(shape, dummy.dtype), Lookup(dummy, given, lookup.lengths, still, lookup.wrap), given)

    def _out_of_range(self, lookup: Lookup, arrays: Sequence[Buffer]) -> IndexError:
        components = self.engine.download(arrays[lookup.indices.array]).reshape(-1, len(lookup.lengths))
        for indices, length in zip(components.T, lookup.lengths, strict=True):
            least = -length if lookup.wrap else 0
            if (wrong := indices[(indices < least) | (indices >= length)]).size:
                return IndexError(f"index {wrong[0]} is out of range [{least}, {length}) for an axis of size {length}")
        return IndexError("the indices changed during the call")


def is_array(value: Any) -> bool:
    return hasattr(value, "strides") and not isinstance(value, np.generic)


def _key(values: Iterable[Any], operands: list[Buffer]) -> tuple[Any, ...]:
    """All that a plan may depend on. The arrays that it meets are added to `operands`."""
    key: list[Any] = []
    for value in values:
        if type(value) in _PLAIN:
            key.append(value)
        elif isinstance(value, list | tuple):
            key.append(_key(value, operands))
        elif is_array(value):
            key += value.shape, value.strides, value.dtype
            operands.append(value)
        else:
            key.append((type(value), repr(value) if isinstance(value, float | complex) else value))  # -0.0 == 0.0
    return tuple(key)


class Plans:
    """A planner's kernel on one engine."""

    def __init__(self, engine: Engine, planner: Planner) -> None:
        self.make = partial(Plan, engine, planner)
        self._made: dict[tuple[Any, ...], Plan] = {}

    def __call__(self, *args: Any, **named: Any) -> Any:
        operands: list[Buffer] = []
        key = (_key((*args, *named.values()), operands), *named)
        if (plan := self._made.get(key)) is None:
            if len(self._made) >= MAX_PLANS:
                self._made.clear()
            plan = self._made[key] = self.make(args, named)
        return plan.run(operands)


class Planned:
    """Makes `planner(plan, ...)`, which is given regions, into `kernel(engine, ...)`, which is given arrays."""

    def __init__(self, planner: Planner) -> None:
        self.bind: Callable[..., Callable[..., Any]] = cache(lambda engine: engine.replay(Plans(engine, planner)))

    def __call__(self, engine: Engine, /, *args: Any, **named: Any) -> Any:
        return self.bind(engine)(*args, **named)


planned = Planned
