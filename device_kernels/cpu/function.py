"""Loops, memory and lanes around traced values: what a CPU loop template is written in."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.lowering import Lowering, Register, element_type, leaf, vector
from opconform.device_kernels.formulas.trace import Complex, Number, Value, cast, const, widen
from opconform.harness.dtypes import DType, accumulator, bool_, float64, int64, real_dtype

Key = ParamSpec("Key")
_BYTE = np.dtype(np.uint8)


def lanes_of(dtype: DType) -> int:
    """How many values of a dtype, as formulas compute with it, fill a vector register."""
    return jit.VECTOR_BYTES // real_dtype(accumulator(dtype)).itemsize


class Variable:
    """A value that changes, with the dtype and the lanes of its first one."""

    def __init__(self, function: "Function", initial: Value | Complex) -> None:
        self._function, self._dtype = function, initial.dtype
        self._shape = function.emit(_parts(initial)[0])
        self._slots = [function.alloca(self._shape.type) for _ in _parts(initial)]
        self.set(initial)

    def get(self) -> Any:
        _, element, lanes = shape = self._shape
        loads = [self._function.instruction(f"load {shape.type}, ptr {slot}", element, lanes) for slot in self._slots]
        parts = [leaf(register, real_dtype(self._dtype)) for register in loads]
        return Complex(*parts) if self._dtype.kind == "c" else parts[0]

    def set(self, value: Value | Complex | float) -> None:
        value = cast(value if isinstance(value, Value | Complex) else const(value, float64), self._dtype)
        for slot, part in zip(self._slots, _parts(value), strict=True):
            register = self._function.spread(self._function.emit(part), self._shape.lanes)
            self._function.lines.append(f"store {register}, ptr {slot}")


def _parts(value: Value | Complex) -> tuple[Value, ...]:
    return (value.real, value.imag) if isinstance(value, Complex) else (value,)


def _integer(value: Value | int) -> Value:
    return value.astype(int64) if isinstance(value, Value) else const(value, int64)


class Function(Lowering):
    """`kernel(arguments, begin, end)`, which does the items from `begin` to `end`. Addresses are int64 values."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments, self.begin, self.end = (leaf(Register(f"%{name}", "i64"), int64) for name in "abe")
        self._taken = 0

    def source(self) -> str:
        header = "define void @kernel(i64 %a, i64 %b, i64 %e) nounwind {"
        return "\n".join([*self.globals, header, *self.entry, *self.lines, "ret void", "}"])

    def argument(self, dtype: DType = int64) -> Value:
        """The next argument of the launch: int64 for an integer or an address, float64 for a float."""
        self._taken += 1
        value: Value = self.load(self.arguments + 8 * (self._taken - 1), dtype)
        return value

    def remaining_arguments(self) -> Value:
        """The address of the arguments that have not been taken."""
        return self.arguments + 8 * self._taken

    def bind(self, node: Value, value: Value) -> None:
        """Let a node stand for a value, to the end of the block."""
        self._known[node] = self.emit(value)

    def report(self, status: Value | int) -> None:
        """Set what the launch returns, which is otherwise 0. Of several reports, any one wins."""
        self.store(self.arguments - 8, _integer(status), int64)

    def pin(self, value: Value) -> Value:
        """Compute a value here, as before a loop that uses it."""
        return leaf(self.emit(value), value.dtype)

    def variable(self, initial: Value | Complex | int, lanes: int = 1) -> Variable:
        value: Any = _integer(initial) if isinstance(initial, int) else initial
        return Variable(self, value if lanes == 1 else self.splat(value, lanes))

    def stack(self, size: int) -> Value:
        """The address of `size` bytes of scratch memory."""
        return leaf(self.instruction(f"ptrtoint ptr {self.alloca(f'[{size} x i8]')} to i64", "i64"), int64)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block if any lane is true."""
        with self.branch(self.emit(condition)):
            yield

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """`when`, for a block that does not count towards the loop's cost."""
        with self.rare_branch(self.emit(condition)):
            yield

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Run the block while any lane is true."""
        head = self.new_block()
        with self.branch(self.emit(condition()), then=head):
            yield

    @contextmanager
    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter, stop, step = self.variable(_integer(start)), self.pin(_integer(stop)), self.pin(_integer(step))
        with self.repeat(lambda: counter.get() < stop):
            yield (index := counter.get())
            counter.set(index + step)

    def iota(self, lanes: int, dtype: DType = int64) -> Value:
        """Each lane's number, in an integer dtype."""
        element = element_type(dtype)
        numbers = "0" if lanes == 1 else f"<{', '.join(f'{element} {lane}' for lane in range(lanes))}>"
        return leaf(Register(numbers, element, lanes), dtype)

    def splat(self, value: Number, lanes: int) -> Number:
        if isinstance(value, Complex):
            return Complex(self.splat(value.real, lanes), self.splat(value.imag, lanes))
        return leaf(self.spread(self.emit(value), lanes), value.dtype)

    def shuffle(self, order: Sequence[int], x: Number, y: Number | None = None) -> Number:
        """The lanes of x, followed by those of y, picked in `order`. One lane gives a scalar."""
        y = x if y is None else y
        if isinstance(x, Complex):
            return Complex(self.shuffle(order, x.real, y.real), self.shuffle(order, x.imag, y.imag))
        first, second = self.emit_alike(x, y)
        if first.lanes == 1:
            slots = f"<2 x {first.element}>"
            first = self.pure(f"insertelement {slots} poison, {first}, i32 0", first.element, 2)
            first = second = self.pure(f"insertelement {first}, {second}, i32 1", first.element, 2)
        if len(order) == 1:
            text = f"extractelement {first if order[0] < first.lanes else second}, i32 {order[0] % first.lanes}"
        else:
            text = f"shufflevector {first}, {second}, <{len(order)} x i32> <{', '.join(f'i32 {i}' for i in order)}>"
        return leaf(self.pure(text, first.element, len(order)), x.dtype)

    def fold(self, combine: Callable[[Number, Number], Number], value: Number) -> Number:
        """Combine all lanes into a scalar, by halves."""
        lanes = self.emit(_parts(value)[0]).lanes
        while (lanes := lanes // 2) > 0:
            value = combine(self.shuffle(range(lanes), value), self.shuffle(range(lanes, 2 * lanes), value))
        return value

    def load(self, address: Value, dtype: DType, lanes: int = 1, mask: Value | None = None) -> Any:
        """Adjacent elements, or one for each lane of a vector of addresses. Lanes that are masked off read as 0."""
        if dtype.kind == "c":
            part = real_dtype(dtype)
            if lanes == 1 or self.emit(address).lanes > 1:
                return Complex(*(self.load(address + offset, part, lanes, mask) for offset in (0, part.itemsize)))
            both = self.load(address, part, 2 * lanes, self._doubled(mask, lanes))
            return Complex(*(self.shuffle(range(first, 2 * lanes, 2), both) for first in (0, 1)))
        if dtype == bool_:
            return self.load(address, _BYTE, lanes, mask) != 0
        pointer, element = self._pointer(address), element_type(dtype)
        lanes = max(lanes, pointer.lanes)
        if pointer.lanes == 1 and mask is None:
            register = self.instruction(f"load {vector(element, lanes)}, {pointer}, align 1", element, lanes)
        else:
            kind = "load" if pointer.lanes == 1 else "gather"
            register = self.masked_read(kind, pointer, self._mask(mask, lanes), element)
        return widen(leaf(register, dtype))

    def store(self, address: Value, value: Any, dtype: DType, lanes: int = 1, mask: Value | None = None) -> None:
        """Round a value to `dtype` and write it, as `load` reads. A scalar fills all `lanes`."""
        value, pointer = cast(value, dtype), self._pointer(address)
        lanes = max(lanes, pointer.lanes, *(self.emit(part).lanes for part in _parts(value)))
        if isinstance(value, Complex):
            part = real_dtype(dtype)
            if pointer.lanes > 1:
                self.store(address, value.real, part, lanes, mask)
                self.store(address + part.itemsize, value.imag, part, lanes, mask)
            else:
                order = [lane + half for lane in range(lanes) for half in (0, lanes)]
                both = self.shuffle(order, self.splat(value.real, lanes), value.imag)
                self.store(address, both, part, mask=self._doubled(mask, lanes))
            return
        register = self.spread(self.emit(value.astype(_BYTE) if dtype == bool_ else value), lanes)
        if pointer.lanes == 1 and mask is None:
            # Unless it is volatile, LLVM masks a store that may write back what was read, which AMD's AVX2 does slowly.
            self.lines.append(f"store volatile {register}, {pointer}, align 1")
        else:
            name = f"llvm.masked.{'store' if pointer.lanes == 1 else 'scatter'}.{register.mangled}.{pointer.mangled}"
            self.lines.append(self.declare("void", name, register, pointer, "i32 1", self._mask(mask, lanes)))

    def prefetch(self, address: Value) -> None:
        """Start to read a line into the second-level cache. Any address is safe."""
        self.lines.append(self.declare("void", "llvm.prefetch.p0", self._pointer(address), "i32 0", "i32 2", "i32 1"))

    def copy(self, target: Value, source: Value, size: Value | int) -> None:
        """`memcpy`."""
        args = self._pointer(target), self._pointer(source), self.emit(_integer(size)), "i1 false"
        self.lines.append(self.declare("void", "llvm.memcpy.p0.p0.i64", *args))

    def clear(self, target: Value, size: Value) -> None:
        """`memset` to zero."""
        args = self._pointer(target), "i8 0", self.emit(size), "i1 false"
        self.lines.append(self.declare("void", "llvm.memset.p0.i64", *args))

    def _pointer(self, address: Value) -> Register:
        register = self.emit(address)
        return self.pure(f"inttoptr {register} to {vector('ptr', register.lanes)}", "ptr", register.lanes)

    def _mask(self, mask: Value | None, lanes: int) -> Register:
        if lanes == 1:
            raise TypeError("a mask needs more than one lane; use `when` for a scalar")
        return self.spread(self.emit(const(True, bool_) if mask is None else mask), lanes)

    def _doubled(self, mask: Value | None, lanes: int) -> Value | None:
        return None if mask is None else self.shuffle([i // 2 for i in range(2 * lanes)], self.splat(mask, lanes))


def template(write: Callable[Concatenate[Function, Key], object]) -> Callable[Key, int]:
    """Turn `write(function, *key)` into a function from a hashable key to the address of the compiled kernel."""

    @cache
    @wraps(write)
    def compiled(*key: Hashable, **named: Hashable) -> int:
        function = Function()
        write(function, *key, **named)  # type: ignore[arg-type]
        return jit.load(function.source(), ["kernel"])[0]

    return compiled  # type: ignore[return-value]
