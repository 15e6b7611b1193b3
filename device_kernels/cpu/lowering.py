"""Traced values to LLVM IR. A value is as wide as its widest leaf, so what all lanes share stays scalar."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from opconform.device_kernels.cpu.jit import LLVM_VERSION, has
from opconform.device_kernels.formulas import halves
from opconform.device_kernels.formulas.floats import scaled_in_halves
from opconform.device_kernels.formulas.trace import Loop, Value, where
from opconform.harness.dtypes import BY_NAME, HALF, DType, bool_, float16, float32

# The instruction for floats, for signed integers and for unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": (None, "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
    "shl": (None, "shl", "shl"),
    "shr": (None, "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}
_INTRINSICS = {"abs": "fabs"} | {op: op for op in ("fma", "sqrt", "copysign", "floor", "ceil", "trunc", "rint")}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}
_CONVERTS_FLOAT16 = has("f16c") or has("fp-armv8")
_SCALES = has("avx512vl") and LLVM_VERSION >= 22  # in one instruction; else LLVM would call libm for each lane
_FREE = re.compile(r"= bitcast |ptr %v\d+$")  # a cast of bits, or a variable, which stays in its register
_INT32 = BY_NAME["int32"]


class Register(NamedTuple):
    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector(self.element, self.lanes)

    @property
    def mangled(self) -> str:
        return ("" if self.lanes == 1 else f"v{self.lanes}") + _MANGLED.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def element_type(dtype: DType) -> str:
    """Half types travel as their bits."""
    if dtype.kind == "f" and dtype.itemsize > 2:
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _literal(value: Any) -> str:
    return "0x" + struct.pack(">d", value).hex() if isinstance(value, float) else str(int(value))


def leaf(register: Register, dtype: DType) -> Value:
    return Value("leaf", dtype, payload=register)


class Lowering:
    """The body of one function. A value is emitted where it is first needed, and reused wherever that dominates."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}
        self._known: dict[Value | str, Any] = {}
        self._tables: dict[str, int] = {}
        self._numbers = count()
        self._rare_instructions = 0

    def vector_instructions(self) -> int:
        """How many run when no rare path is taken."""
        return sum(" x " in line and not _FREE.search(line) for line in self.lines) - self._rare_instructions

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def instruction(self, text: str, element: str, lanes: int = 1) -> Register:
        register = Register("%" + self.fresh(), element, lanes)
        self.lines.append(f"{register.name} = {text}")
        return register

    def pure(self, text: str, element: str, lanes: int = 1) -> Register:
        if text not in self._known:
            self._known[text] = self.instruction(text, element, lanes)
        register: Register = self._known[text]
        return register

    def declare(self, result: str, name: str, *args: Register | str) -> str:
        """The text of a call, with the callee declared."""
        types = ", ".join(arg.type if isinstance(arg, Register) else arg.split()[0] for arg in args)
        self.globals[f"declare {result} @{name}({types})"] = None
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def alloca(self, type_: str) -> str:
        name = "%" + self.fresh()
        self.entry.append(f"{name} = alloca {type_}, align 64")
        return name

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    def begin_block(self, label: str) -> None:
        self.lines.append(f"{label}:")

    @contextmanager
    def branch(self, condition: Register, *, then: str | None = None, unlikely: bool = False) -> Iterator[str]:
        """Run the block if any lane is true, and go on at `then` or else after it. Gives the label of what follows."""
        if condition.lanes > 1:
            mask = self.pure(f"bitcast {condition} to i{condition.lanes}", f"i{condition.lanes}")
            condition = self.pure(f"icmp ne {mask}, 0", "i1")
        inside, after = self.fresh(), self.fresh()
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' if unlikely else ""
        self.lines.append(f"br {condition}, label %{inside}, label %{after}{weights}")
        self.begin_block(inside)
        outer = self._known.copy()
        yield after
        self._known = outer
        self.jump(then or after)
        self.begin_block(after)

    @contextmanager
    def rare_branch(self, condition: Register) -> Iterator[None]:
        common = self.vector_instructions()
        with self.branch(condition, unlikely=True):
            yield
        self._rare_instructions += self.vector_instructions() - common

    def new_block(self) -> str:
        label = self.fresh()
        self.jump(label)
        self.begin_block(label)
        return label

    def spread(self, register: Register, lanes: int) -> Register:
        if register.lanes == lanes:
            return register
        if register.lanes != 1:
            raise TypeError(f"a value of {register.lanes} lanes meets one of {lanes}")
        element = register.element
        if not register.name.startswith("%"):
            return Register(f"splat ({register})", element, lanes)
        type_ = vector(element, lanes)
        first = self.pure(f"insertelement {type_} poison, {register}, i32 0", element, lanes)
        return self.pure(f"shufflevector {first}, {type_} poison, <{lanes} x i32> zeroinitializer", element, lanes)

    def emit(self, value: Value) -> Register:
        if value.op == "leaf":
            register: Register = value.payload
        elif value.op == "const":
            register = Register(_literal(value.payload), element_type(value.dtype))
        elif value in self._known:
            register = self._known[value]
        else:
            register = self._lower(value)
            self._known[value] = register
        return register

    def emit_alike(self, *values: Value) -> list[Register]:
        registers = list(map(self.emit, values))
        lanes = max(register.lanes for register in registers)
        return [self.spread(register, lanes) for register in registers]

    def _lower(self, value: Value) -> Register:
        op, element = value.op, element_type(value.dtype)
        if op == "rare":
            return self._rare(*value.args)
        if op == "result":
            if (loop := value.args[0]) not in self._known:
                final = self._loop(loop.args, loop.payload)
                self._known[loop] = final
            register: Register = self._known[loop][value.payload]
            return register
        x, *others = args = self.emit_alike(*value.args)
        source = value.args[0].dtype
        if op == "convert":
            return self._convert(x, source, value.dtype)
        if op == "lookup":
            return self._lookup(value.payload, element, x)
        if op == "scale":
            return self._scale(leaf(x, source), leaf(others[0], value.args[1].dtype))
        if op == "select":
            text = f"select {x}, {others[0]}, {others[1]}"
        elif op == "bitcast":
            text = f"bitcast {x} to {vector(element, x.lanes)}"
        elif op == "neg":
            text = f"fneg {x}" if source.kind == "f" else f"sub {x.type} zeroinitializer, {x.name}"
        elif op in _INTRINSICS and source.kind == "f" and source not in HALF:
            text = self.declare(x.type, f"llvm.{_INTRINSICS[op]}.{x.mangled}", *args)
        elif op in _INSTRUCTIONS and source not in HALF and (name := _INSTRUCTIONS[op][_COLUMN[source.kind]]):
            text = f"{name} {x}, {others[0].name}"
        else:
            raise TypeError(f"a formula applies {op} to {source}")
        return self.pure(text, element, x.lanes)

    def _convert(self, x: Register, source: DType, target: DType) -> Register:
        def step(instruction: str, x: Register, element: str) -> Register:
            return self.pure(f"{instruction} {x} to {vector(element, x.lanes)}", element, x.lanes)

        element, grows = element_type(target), target.itemsize > source.itemsize
        if source == float16 and _CONVERTS_FLOAT16:
            return step("fpext", step("bitcast", x, "half"), element)
        if target == float16 and _CONVERTS_FLOAT16:
            return step("bitcast", step("fptrunc", x, "half"), element)
        if source in HALF:
            return self.emit(halves.decode(leaf(x, source)))
        if target in HALF:
            return self.emit(halves.encode(leaf(x, float32), target))
        if source.kind == target.kind == "f":
            return step("fpext" if grows else "fptrunc", x, element)
        if source.kind == "f":
            converted = step("fptosi" if target.kind == "i" else "fptoui", x, element)
            return self.pure(f"freeze {converted}", element, x.lanes)  # out of range, it would be poison
        if target.kind == "f":
            return step("sitofp" if source.kind == "i" else "uitofp", x, element)
        if grows or source == bool_:
            return step("sext" if source.kind == "i" else "zext", x, element)
        return x if x.element == element else step("trunc", x, element)

    def _scale(self, x: Value, n: Value) -> Register:
        if not _SCALES:
            return self.emit(scaled_in_halves(x, n))
        factor, exponent = self.emit(x), self.emit(n.astype(_INT32))
        name = f"llvm.ldexp.{factor.mangled}.{exponent.mangled}"
        return self.pure(self.declare(factor.type, name, factor, exponent), factor.element, factor.lanes)

    def _lookup(self, table: tuple[Any, ...], element: str, index: Register) -> Register:
        entries = f"[{len(table)} x {element}] [{', '.join(f'{element} {_literal(entry)}' for entry in table)}]"
        name = f"@table{self._tables.setdefault(entries, len(self._tables))}"
        self.globals[f"{name} = private constant {entries}"] = None
        pointer = self.pure(f"getelementptr {element}, ptr {name}, {index}", "ptr", index.lanes)
        if index.lanes == 1:
            return self.pure(f"load {element}, {pointer}", element)
        return self.masked_read("gather", pointer, self.spread(Register("1", "i1"), index.lanes), element)

    def masked_read(self, kind: str, pointer: Register, mask: Register, element: str) -> Register:
        zero = Register("zeroinitializer", element, mask.lanes)
        name = f"llvm.masked.{kind}.{zero.mangled}.{pointer.mangled}"
        return self.instruction(self.declare(zero.type, name, pointer, "i32 1", mask, zero), element, mask.lanes)

    def _rare(self, condition: Value, slow: Value, fast: Value) -> Register:
        needed, usual = self.emit_alike(condition, fast)
        before = self.new_block()
        with self.rare_branch(needed):
            blended = self.emit(where(condition, slow, fast))
            inside = self.new_block()
        if blended.lanes != usual.lanes:
            raise TypeError("a rare path varies by lane, but neither its condition nor the usual path does")
        text = f"phi {usual.type} [{usual.name}, %{before}], [{blended.name}, %{inside}]"
        return self.instruction(text, usual.element, usual.lanes)

    def _lanes(self, *roots: Value) -> int:
        """The width of values that have not been emitted."""
        seen, pending, lanes = set(roots), list(roots), 1
        while pending:
            value = pending.pop()
            known = value.payload if value.op == "leaf" else self._known.get(value)
            if isinstance(known, Register):
                lanes = max(lanes, known.lanes)
                continue
            inner = (value.payload.condition, *value.payload.following) if value.op == "loop" else ()
            pending += (unseen := {*value.args, *inner} - seen)
            seen |= unseen
        return lanes

    def _loop(self, initial: tuple[Value, ...], loop: Loop) -> list[Register]:
        lanes = self._lanes(*initial, loop.condition, *loop.following)
        first = [self.spread(self.emit(value), lanes) for value in initial]
        before, head = self.new_block(), self.new_block()
        position = len(self.lines)
        state = [Register("%" + self.fresh(), register.element, lanes) for register in first]
        self._known.update(zip(loop.state, state, strict=True))
        with self.branch(self.emit(loop.condition), then=head):
            pairs = zip(loop.following, loop.state, strict=True)
            following = [self.emit(where(loop.condition, new, old)) for new, old in pairs]
            last = self.new_block()
        self.lines[position:position] = [
            f"{now.name} = phi {now.type} [{start.name}, %{before}], [{then.name}, %{last}]"
            for now, start, then in zip(state, first, following, strict=True)
        ]
        return state
