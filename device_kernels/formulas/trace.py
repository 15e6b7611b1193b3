"""Traced values: running a formula on them builds a typed expression graph that a target lowers.

A node is one of these primitives. Operands share the node's dtype unless noted.

    leaf                           whatever the target put in `payload`: an input, a parameter, a register
    const                          `payload`, a Python scalar that the dtype holds exactly
    add sub mul neg                floats round once and are never contracted; integers wrap
    div rem                        on integers they truncate, and the formula keeps the divisor safe; no float rem
    fma sqrt abs copysign          floats only, as are floor, ceil, trunc and rint
    and or xor shl shr             shr is arithmetic on signed dtypes; the formula keeps counts in range
    lt le eq ne                    give bool; on NaN only ne is true
    select(c, a, b)                a where c, else b
    rare(c, a, b)                  a select whose `a` is worth computing only when some lane needs it
    scale(x, n)                    x 2^n for an integer n, which a target may lower as `floats.scaled_in_halves`
    convert bitcast                to the node's dtype; a half type converts only to and from float32
    lookup(index)                  `payload[index]`
    loop(*initial), result(loop)   see `iterate`; a result's `payload` is its position in the state
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from opconform.harness.dtypes import HALF, DType, accumulator, bool_, float32, float64, int64, real_dtype

Operand: TypeAlias = "Value | float"
Formula: TypeAlias = Callable[..., Any]


class Special(Enum):
    INDEX = "index"


INDEX = Special.INDEX  # as an operand of a map: each element's position in the row-major result, an int64


def _forward(op: str, dtype: DType | None = None) -> Callable[[Value, Operand], Value]:
    return lambda x, y: NotImplemented if isinstance(y, Complex) else apply(op, x, y, dtype=dtype)


def _reflected(op: str, dtype: DType | None = None) -> Callable[[Value, Operand], Value]:
    return lambda x, y: apply(op, y, x, dtype=dtype)


class Value:
    """A node, hashed by identity. A weak one, like a Python scalar, takes the dtype of whatever it meets."""

    __slots__ = ("args", "dtype", "op", "payload", "weak")
    __array_ufunc__ = None

    def __init__(self, op: str, dtype: DType, args: tuple[Value, ...] = (), payload: Any = None, weak: bool = False):
        self.op, self.dtype, self.args, self.payload, self.weak = op, dtype, args, payload, weak

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("div"), _reflected("div")  # for indices: it truncates, as % does
    __mod__, __rmod__ = _forward("rem"), _reflected("rem")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __xor__, __rxor__ = _forward("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _forward("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _forward("shr"), _reflected("shr")
    __lt__, __gt__ = _forward("lt", bool_), _reflected("lt", bool_)
    __le__, __ge__ = _forward("le", bool_), _reflected("le", bool_)
    __hash__ = object.__hash__

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("eq", self, other, dtype=bool_)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("ne", self, other, dtype=bool_)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.dtype.kind == "i":
            return where(self < 0, -self, self)
        return apply("abs", self) if self.dtype.kind == "f" else self

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value; use where(condition, x, y), &, | and ~")

    def astype(self, dtype: DType) -> Value:
        """Convert with one rounding. A float that an integer dtype cannot hold gives any value."""
        if dtype == self.dtype and not self.weak:
            return self
        if self.stored.dtype == dtype and dtype in HALF:
            return self.stored
        if self.op == "const" and dtype not in HALF:
            return const(self.payload, dtype)
        if self.op == "select" and self.args[1].op == self.args[2].op == "const" and dtype not in HALF:
            return where(self.args[0], self.args[1].astype(dtype), self.args[2].astype(dtype))
        if self.dtype in HALF and dtype != float32:
            return self.astype(float32).astype(dtype)
        if dtype in HALF and self.dtype != float32:
            return _round_to_odd(self, float32).astype(dtype)
        if dtype == self.dtype:
            return Value(self.op, dtype, self.args, self.payload)
        return self != 0 if dtype == bool_ else Value("convert", dtype, (self,))

    def view(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else Value("bitcast", dtype, (self,))

    @property
    def bits(self) -> Value:
        """The same bits, as a signed integer."""
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    @property
    def stored(self) -> Value:
        """The half-precision value that this one was widened from, or else itself."""
        return self.args[0] if self.op == "convert" and self.args[0].dtype in HALF else self


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex value is a pair. Its `*` is the textbook product; `complexes.multiply` also guards the range."""

    real: Value
    imag: Value

    @property
    def dtype(self) -> DType:
        return np.dtype(self.real.dtype.char.upper())

    def __add__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.real + other.real, self.imag + other.imag)
        return Complex(self.real + other, self.imag)

    def __sub__(self, other: Complex | Operand) -> Complex:
        return self + -other

    def __mul__(self, other: Complex | Operand) -> Complex:
        if isinstance(other, Complex):
            a, b, c, d = self.real, self.imag, other.real, other.imag
            return Complex(a * c - b * d, a * d + b * c)
        return Complex(self.real * other, self.imag * other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Complex:
        return Complex(self.real / other, self.imag / other)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def astype(self, dtype: DType) -> Complex:
        return Complex(self.real.astype(real_dtype(dtype)), self.imag.astype(real_dtype(dtype)))


Number = TypeVar("Number", Value, Complex)


class Loop(NamedTuple):
    """The payload of a loop node: `condition` and `following` are expressions in the `state` placeholders."""

    state: tuple[Value, ...]
    condition: Value
    following: tuple[Value, ...]


def const(value: Any, dtype: DType) -> Value:
    if dtype.kind in "iu":
        modulus = 1 << 8 * dtype.itemsize
        offset = modulus // 2 if dtype.kind == "i" else 0
        return Value("const", dtype, payload=(int(value) + offset) % modulus - offset)
    if dtype == float32 and abs(value) >= 2.0**128 - 2.0**103:
        value *= float("inf")  # NumPy would warn
    return Value("const", dtype, payload=dtype.type(value).item())


def scalar_dtype(value: Any) -> DType:
    """The dtype in which a Python scalar reaches a formula."""
    return bool_ if isinstance(value, bool) else int64 if isinstance(value, int) else float64


def unify(*operands: Operand) -> tuple[Value, ...]:
    """The operands in their one dtype."""
    strong = [x.dtype for x in operands if isinstance(x, Value) and not x.weak]
    if not strong:
        dtypes = [x.dtype if isinstance(x, Value) else scalar_dtype(x) for x in operands]
        strong = [np.result_type(*dtypes)]
    dtype = strong[0]
    if strong.count(dtype) != len(strong):
        raise TypeError(f"a formula mixes {' and '.join(map(str, strong))}; convert one with astype")
    return tuple(x.astype(dtype) if isinstance(x, Value) else const(x, dtype) for x in operands)


def _all_weak(operands: Sequence[Operand]) -> bool:
    return all(x.weak for x in operands if isinstance(x, Value))


def apply(op: str, *operands: Operand, dtype: DType | None = None) -> Value:
    args = unify(*operands)
    if dtype is not None:
        return Value(op, dtype, args)
    return Value(op, args[0].dtype, args, weak=_all_weak(operands))


def _choose(op: str, condition: Value, x: Any, y: Any) -> Any:
    if isinstance(x, Complex) or isinstance(y, Complex):
        real, imag = zip(*((z.real, z.imag) if not isinstance(z, Value) else (z, 0) for z in (x, y)), strict=True)
        return Complex(_choose(op, condition, *real), _choose(op, condition, *imag))
    args = unify(x, y)
    return Value(op, args[0].dtype, (condition.astype(bool_), *args), weak=_all_weak((x, y)))


def where(condition: Value, x: Number | float, y: Number | float) -> Number:
    chosen: Number = _choose("select", condition, x, y)
    return chosen


def rarely(condition: Value, slow: Number, fast: Number) -> Number:
    """`where`, for a `slow` that is costly and seldom needed."""
    chosen: Number = _choose("rare", condition, slow, fast)
    return chosen


def iterate(condition: Callable[..., Value], step: Callable[..., Sequence[Value]], *initial: Value) -> list[Value]:
    """`while condition(*state): state = step(*state)`, for each element."""
    state = tuple(Value("state", x.dtype) for x in initial)
    loop = Value("loop", bool_, initial, Loop(state, condition(*state), tuple(step(*state))))
    return [Value("result", x.dtype, (loop,), position) for position, x in enumerate(initial)]


def lookup(table: Sequence[float], dtype: DType, index: Value) -> Value:
    """`table[index]`. The index must be in range for every element, whether or not the result is used."""
    return Value("lookup", dtype, (index.astype(int64),), tuple(const(entry, dtype).payload for entry in table))


def fma(x: Operand, y: Operand, z: Operand) -> Value:
    return apply("fma", x, y, z)


def copysign(x: Operand, y: Operand) -> Value:
    return apply("copysign", x, y)


def _unary(op: str) -> Callable[[Value], Value]:
    return lambda x: apply(op, x)


sqrt, floor, ceil, trunc, rint = map(_unary, ("sqrt", "floor", "ceil", "trunc", "rint"))


def widen(x: Value) -> Value:
    """A loaded value as formulas see it: half types compute in float32."""
    return x.astype(accumulator(x.dtype)) if x.dtype in HALF else x


def cast(x: Value | Complex, dtype: DType) -> Value | Complex:
    """Convert between any two dtypes, but for complex to real."""
    if dtype.kind == "c":
        return (x if isinstance(x, Complex) else Complex(x, const(0, float32))).astype(dtype)
    if isinstance(x, Value):
        return x.astype(dtype)
    if dtype != bool_:
        raise TypeError(f"a complex value does not convert to {dtype}; take its real part")
    return (x.real != 0) | (x.imag != 0)


def results(formula: Formula, operands: Sequence[Any], dtype: DType | Sequence[DType] | None) -> list[Value | Complex]:
    """A map's results, in the dtypes that store them. By default float32 returns to the operands' half type."""
    returned = formula(*operands)
    values = returned if isinstance(returned, tuple) else (returned,)
    if dtype is None:
        floats = [x.stored.dtype for x in operands if isinstance(x, Value) and x.dtype.kind == "f" and not x.weak]
        narrowed = floats[0] if floats and floats[0] in HALF else float32
        dtype = [narrowed if value.dtype == float32 else value.dtype for value in values]
    dtypes = [dtype] * len(values) if isinstance(dtype, np.dtype) else dtype
    return [cast(value, stored) for value, stored in zip(values, dtypes, strict=True)]


def _round_to_odd(x: Value, dtype: DType) -> Value:
    """To float32 with inexactness kept in the last bit, so that a later rounding to a half type is the only one."""
    if x.dtype.itemsize <= 2:
        return x.astype(dtype)
    if x.dtype.itemsize == 8 and x.dtype.kind != "f":
        sticky = where((x & 0x7FF) != 0, (x & ~0x7FF) | 0x800, x)  # now float64 holds it
        x = where(abs(x.astype(float64)) >= 2.0**53, sticky, x)
    exact = x.astype(float64)
    nearest = exact.astype(dtype)
    back, bits = nearest.astype(float64), nearest.bits
    return where(back == exact, bits, where(abs(back) > abs(exact), bits - 1, bits) | 1).view(dtype)
