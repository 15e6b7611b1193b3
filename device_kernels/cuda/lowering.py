"""Traced values to statements of CUDA C++."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from math import isfinite
from typing import Any

import numpy as np

from opconform.device_kernels.formulas.floats import scaled_in_halves
from opconform.device_kernels.formulas.trace import Complex, Loop, Value, cast, widen
from opconform.device_kernels.rows import parts
from opconform.harness.dtypes import HALF, DType, bool_, real_dtype

_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_OPERATORS = _WRAPPING | {"div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shr": ">>"}
_OPERATORS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FUNCTIONS = {"abs": "fabs"} | {op: op for op in ("fma", "sqrt", "copysign", "floor", "ceil", "trunc", "rint")}


def stored_type(dtype: DType) -> str:
    """The prelude's type for an element in memory."""
    return "u16" if dtype in HALF else "u8" if dtype == bool_ else f"{dtype.kind}{8 * dtype.itemsize}"


def bits_type(itemsize: int) -> str:
    return "c128" if itemsize == 16 else f"u{8 * itemsize}"


def leaf(expression: str, dtype: DType, weak: bool = False) -> Value:
    return Value("leaf", dtype, payload=expression, weak=weak)


def read(element: str, dtype: DType) -> Value | Complex:
    """An element of `stored_type(dtype)`, as formulas see it."""
    if dtype.kind == "c":
        return Complex(leaf(f"{element}.real", real_dtype(dtype)), leaf(f"{element}.imag", real_dtype(dtype)))
    return leaf(f"({element} != 0)", dtype) if dtype == bool_ else widen(leaf(element, dtype))


def _type(dtype: DType) -> str:
    return "bool" if dtype == bool_ else stored_type(dtype)


def _bits(value: Any, dtype: DType) -> str:
    return hex(np.array(value, dtype).view(f"u{dtype.itemsize}").item())


def _literal(value: Any, dtype: DType) -> str:
    if dtype.kind == "f" and dtype not in HALF:
        if not isfinite(value):
            return f"bit_cast<{_type(dtype)}>({bits_type(dtype.itemsize)}({_bits(value, dtype)}))"
        return f"{_type(dtype)}({value!r})"
    return f"{_type(dtype)}({_bits(value, dtype)})"


class Code:
    """The body of one kernel. A value is emitted where it is first needed, and reused within that scope."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tables: dict[str, str] = {}
        self._known: dict[Value | str, Any] = {}
        self._numbers = count()
        self._depth = 1

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(head + " {")
        outer = self._known.copy()
        self._depth += 1
        yield
        self._depth -= 1
        self._known = outer
        self.line("}" + tail)

    def bind(self, placeholder: Value | Complex, value: Value | Complex) -> None:
        """Within this scope, a placeholder stands for a value."""
        self._known.update(zip(parts([placeholder]), map(self.emit, parts([value])), strict=True))

    def stored(self, value: Value | Complex, dtype: DType) -> str:
        """An expression of `stored_type(dtype)`."""
        return f"{stored_type(dtype)}{{{', '.join(map(self.emit, parts([cast(value, dtype)])))}}}"

    def emit(self, value: Value) -> str:
        if value not in self._known:
            self._known[value] = self._lower(value)
        name: str = self._known[value]
        return name

    def _lower(self, value: Value) -> Any:
        if value.op == "leaf":
            return value.payload
        if value.op == "const":
            return _literal(value.payload, value.dtype)
        if value.op == "rare":
            return self._rare(*value.args)
        if value.op == "scale":
            return self.emit(scaled_in_halves(*value.args))
        if value.op == "loop":
            return self._loop(value.args, value.payload)
        if value.op == "result":
            return self.emit(value.args[0])[value.payload]
        expression = f"{_type(value.dtype)}({self._expression(value, *map(self.emit, value.args))})"
        if expression not in self._known:
            self._known[expression] = self._variable(expression)
        return self._known[expression]

    def _variable(self, expression: str) -> str:
        name = f"v{next(self._numbers)}"
        self.line(f"auto {name} = {expression};")
        return name

    def _expression(self, value: Value, *args: str) -> str:
        op, source, x = value.op, value.args[0].dtype, args[0]
        if op == "select":
            return "{} ? {} : {}".format(*args)
        if op == "bitcast":
            return f"bit_cast<{_type(value.dtype)}>({x})"
        if op == "convert" and source in HALF:
            return f"from_{source}({x})"
        if op == "convert":
            return f"to_{value.dtype}({x})" if value.dtype in HALF else x
        if op == "lookup":
            entries = ", ".join(_bits(entry, value.dtype) for entry in value.payload)
            definition = f"__device__ const {bits_type(value.dtype.itemsize)} %s[] = {{{entries}}};"
            table = self.tables.setdefault(definition, f"table{len(self.tables)}")
            return f"bit_cast<{_type(value.dtype)}>({table}[{x}])"
        if source.kind in "iu" and (op in _WRAPPING or op == "neg"):
            x = f"{bits_type(max(source.itemsize, 4))}({x})"  # signed overflow is undefined
        if op == "neg" and source not in HALF:
            return f"-{x}"
        if op in _OPERATORS and source not in HALF:
            return f"{x} {_OPERATORS[op]} {args[1]}"
        if op in _FUNCTIONS and source.kind == "f" and source not in HALF:
            return f"{_FUNCTIONS[op]}{'f' * (source.itemsize == 4)}({', '.join(args)})"
        raise TypeError(f"a formula applies {op} to {source}")

    def _rare(self, condition: Value, slow: Value, fast: Value) -> str:
        result = self._variable(self.emit(fast))
        with self.block(f"if ({self.emit(condition)})"):
            self.line(f"{result} = {self.emit(slow)};")
        return result

    def _loop(self, initial: tuple[Value, ...], loop: Loop) -> list[str]:
        state = [self._variable(self.emit(value)) for value in initial]
        with self.block("for (;;)"):
            self._known.update(zip(loop.state, state, strict=True))
            self.line(f"if (!{self.emit(loop.condition)}) break;")
            following = [self._variable(self.emit(value)) for value in loop.following]
            self.line(" ".join(f"{name} = {new};" for name, new in zip(state, following, strict=True)))
        return state
