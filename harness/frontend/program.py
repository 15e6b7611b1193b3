"""Static programs: variables whose shapes and dtypes are known as the graph is built."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from opconform.harness.call import Call, as_tuple
from opconform.harness.dtypes import Array, DType, Shape, as_dtype
from opconform.harness.frontend.value import Origin, Value, state, unique_name
from opconform.harness.shapes import UNKNOWN, Spec


class Variable(Value):
    def __init__(self, program: "Program", name: str, shape: Shape, dtype: DType, persistable: bool = False) -> None:
        if name in program.variables:
            raise ValueError(f"name={name!r} is already taken in this program")
        self.program, self.name, self.shape, self.dtype, self.persistable = program, name, shape, dtype, persistable
        self.stop_gradient = False
        program.variables[name] = self

    def __bool__(self) -> bool:
        raise TypeError(f"the variable {self.name!r} has no value until its program runs")

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, shape={list(self.shape)}, dtype={self.dtype})"


class Program:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.initial_values: dict[str, Array] = {}  # what running it as a start-up program sets

    def append(self, call: Call, name: str | None = None) -> Any:
        for argument, variable in call.arrays():
            if variable.program is not self and not variable.persistable:
                raise ValueError(f"{call.op.name}: {argument}={variable!r} belongs to another program")
        specs = _infer(call)
        origin = Origin.of(call, as_tuple(specs))
        outputs = [Variable(self, unique_name(name or call.op.name), spec.shape, spec.dtype) for spec in origin.outputs]
        for position, output in enumerate(outputs):
            output.origin, output.position = origin, position
        return tuple(outputs) if isinstance(specs, tuple) else outputs[0]


_defaults = [Program(), Program()]


def default_main_program() -> Program:
    return _defaults[0]


def default_startup_program() -> Program:
    return _defaults[1]


def enable_static() -> None:
    state.building = True


def disable_static() -> None:
    state.building = False


def in_dynamic_mode() -> bool:
    return not state.building


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Within it ops are added to `main_program`, whether or not `enable_static` was called."""
    before, was_building = list(_defaults), state.building
    _defaults[:], state.building = [main_program, startup_program or before[1]], True
    try:
        yield
    finally:
        _defaults[:], state.building = before, was_building


def data(name: str, shape: Iterable[int | None], dtype: Any = "float32") -> Variable:
    """An input that is fed when the program runs. A dimension of -1 or None may have any size."""
    sizes = tuple(UNKNOWN if size is None else int(size) for size in shape)
    if any(size < UNKNOWN for size in sizes):
        raise ValueError(f"data: shape={list(sizes)} has a negative size other than -1")
    return Variable(default_main_program(), name, sizes, as_dtype(dtype))


def create_global_var(
    shape: Iterable[int], value: Any, dtype: Any = "float32", persistable: bool = True, name: str | None = None
) -> Variable:
    """A variable that the start-up program sets. If `persistable`, a value fed to it stays for later runs."""
    initial = np.full(tuple(shape), value, as_dtype(dtype))
    variable = Variable(
        default_main_program(), name or unique_name("global"), initial.shape, initial.dtype, persistable
    )
    default_startup_program().initial_values[variable.name] = initial
    return variable


def _infer(call: Call) -> Spec | tuple[Spec, ...]:
    """Unknown dimensions are tried at several sizes; an output's dimension that then varies is unknown too."""
    sizes = {size for _, variable in call.arrays() for size in variable.shape}
    if UNKNOWN not in sizes:
        return call.specs()

    def with_size(size: int) -> Spec | tuple[Spec, ...]:
        return call.map(lambda _, x: Spec(tuple(size if n == UNKNOWN else n for n in x.shape), x.dtype)).specs()

    found, errors = [], []
    for size in (240, 360, *sorted(sizes - {UNKNOWN}), *range(1, 65)):
        try:
            found.append(with_size(size))
        except ValueError as error:
            errors.append(error)
        if len(found) == 2 and size == 360:
            break
    if not found:
        raise errors[0]
    merged = tuple(
        Spec(
            tuple(n[0] if len(set(n)) == 1 else UNKNOWN for n in zip(*(s.shape for s in specs), strict=True)),
            specs[0].dtype,
        )
        for specs in zip(*map(as_tuple, found), strict=True)
    )
    return merged if isinstance(found[0], tuple) else merged[0]
