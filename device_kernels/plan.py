"""Data movement that is planned once per layout, so that a call only allocates and launches."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import update_wrapper
from typing import Any, NamedTuple

import numpy as np

from opconform.device_kernels.engine import Buffer, Engine
from opconform.device_kernels.regions import Launch, Lookup, Pooling, Region, Taps
from opconform.harness.dtypes import Array, DType, Shape

MAX_PLANS = 256  # per kernel


class Step(NamedTuple):
    launch: Launch
    checked: Lookup | None = None  # indices from the user, for which to raise


class Plan:
    """The allocations and launches of one call. Its arrays are numbered: the operands, then those that it adds."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.count = 0
        self.added: list[Buffer | tuple[Shape, DType]] = []
        self.steps: list[Step] = []

    def operand(self, x: Buffer) -> Region:
        return Region(self._next(), x.dtype, x.shape, x.strides)

    def empty(self, shape: Shape, dtype: DType) -> Region:
        self.added.append((shape, dtype))
        return Region.dense(self._next(), dtype, shape)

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

    def gather(self, out: Region, source: Lookup, *, check: bool) -> None:
        if out.size:
            self.steps.append(Step(self.engine.gather(out, source), source if check else None))

    def scatter(self, target: Lookup, updates: Region, *, add: bool, check: bool) -> None:
        if updates.size:
            self.steps.append(Step(self.engine.scatter(target, updates, add), target if check else None))

    def resample(self, out: Region, x: Region, rows: Taps, columns: Taps, pooling: Pooling) -> None:
        if out.size:
            self.steps.append(Step(self.engine.resample(out, x, rows, columns, pooling)))

    def finish(self, result: Region | Sequence[Region]) -> Callable[..., Any]:
        """The function from the operands to the whole arrays that `result` lies in."""
        empty, added, steps = self.engine.empty, self.added, self.steps
        if isinstance(result, Region) and len(added) == len(steps) == 1 and result.array == self.count - 1:
            ((launch, checked),), ((shape, dtype),) = steps, added

            def run_one(*operands: Buffer) -> Buffer:
                out = empty(shape, dtype)
                if checked is None:
                    launch(*operands, out)
                elif launch(*operands, out):
                    raise self._out_of_range(checked, operands)
                return out

            return run_one

        def run(*operands: Buffer) -> Any:
            arrays = [*operands, *[empty(*each) if type(each) is tuple else each for each in added]]
            for launch, checked in steps:
                failed = launch(*arrays)
                if checked is not None and failed:
                    raise self._out_of_range(checked, arrays)
            return arrays[result.array] if isinstance(result, Region) else tuple([arrays[r.array] for r in result])

        return run

    def _next(self) -> int:
        self.count += 1
        return self.count - 1

    def _out_of_range(self, lookup: Lookup, arrays: Sequence[Buffer]) -> IndexError:
        components = self.engine.download(arrays[lookup.indices.array]).reshape(-1, len(lookup.lengths))
        for indices, length in zip(components.T, lookup.lengths, strict=True):
            least = -length if lookup.wrap else 0
            if (wrong := indices[(indices < least) | (indices >= length)]).size:
                return IndexError(f"index {wrong[0]} is out of range [{least}, {length}) for an axis of size {length}")
        return IndexError("the indices changed during the call")


def planned(planner: Callable[..., Any]) -> Callable[..., Any]:
    """Make `planner(plan, ...)`, which is given regions, into `kernel(engine, ...)`, which is given arrays.

    The operands are the parameters annotated `Region` or `list[Region]`; the others must be hashable. The kernel is
    generated with the planner's own signature, since sorting out `*args` would cost more than a small copy does.
    """
    signature = inspect.signature(planner)
    _, *parameters = signature.parameters.values()
    runs: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def prepare(key: tuple[Any, ...], engine: Engine, *values: Any) -> Callable[..., Any]:
        plan, arguments = Plan(engine), {}
        for parameter, value in zip(parameters, values, strict=True):
            if parameter.annotation == list[Region]:
                value = [plan.operand(each) for each in value]
            arguments[parameter.name] = plan.operand(value) if parameter.annotation is Region else value
        if len(runs) >= MAX_PLANS:
            runs.clear()
        run = runs[key] = plan.finish(planner(plan, **arguments))
        return run

    keys = {Region: "{0}.shape, {0}.strides, {0}.dtype", list[Region]: "*[(a.shape, a.strides, a.dtype) for a in {0}]"}
    operands = {Region: "{0}", list[Region]: "*{0}"}
    bare = signature.replace(parameters=[inspect.Parameter(p.name, p.kind) for p in parameters])
    source = f"""
def kernel(engine, {str(bare.replace(return_annotation=bare.empty))[1:-1]}):
    key = (engine, {", ".join(keys.get(p.annotation, "{0}").format(p.name) for p in parameters)})
    run = find(key) or prepare(key, engine, {", ".join(p.name for p in parameters)})
    return run({", ".join(operands[p.annotation].format(p.name) for p in parameters if p.annotation in operands)})
"""
    scope: dict[str, Any] = {"find": runs.get, "prepare": prepare}
    exec(source, scope)
    return update_wrapper(scope["kernel"], planner)
