"""A subset of Python in which every value is a 64-bit word, and its compiler.

It has assignment, `if`, `while`, `for` over a `range`, `return`, integer operators (`//` and `%` truncate)
and calls. `p[i]` is the i-th word at the address p, and `p.field` is a word of a `Record`. A global name stands for
its integer, or for the address of a function or a `Symbol`. Calling a local name calls the address it holds.
"""

import ast
import inspect
import operator
import platform
from collections.abc import Callable, Sequence
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from opconform.device_kernels.cpu import jit
from opconform.device_kernels.cpu.function import Function, Variable
from opconform.device_kernels.cpu.lowering import Register, leaf
from opconform.device_kernels.formulas.trace import Value, const, where
from opconform.harness.dtypes import bool_, int64

Word: TypeAlias = Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Not: lambda x: x == 0,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_BUILTINS: dict[str, Callable[..., Value]] = {
    "min": lambda x, y: where(x < y, x, y),
    "max": lambda x, y: where(x < y, y, x),
    "abs": abs,
}
_FIELDS: dict[str, int] = {}


class Record:
    """A struct of words, one for each annotation. A field's name alone gives its position."""

    def __init_subclass__(cls) -> None:
        for position, name in enumerate(inspect.get_annotations(cls)):
            if _FIELDS.setdefault(name, position) != position:
                raise TypeError(f"{cls.__name__}.{name} is at another position in an earlier record")


class Symbol(NamedTuple):
    """A C function or object, at `address` or else found by name. Pointers and integers pass as words."""

    name: str
    address: int | None = None
    returns: str = "i64"

    def __call__(self, *arguments: Word) -> Word:
        raise TypeError(f"{self.name} can be called only from native code")


stack = Symbol("stack")  # stack(words) or stack(SomeRecord): the address of memory that lasts until the return
pause = Symbol("pause")  # pause(): a hint that this is a spin loop
atomic_add = Symbol("add")  # atomic_add(address, amount), which like the next gives the word that was there
atomic_swap = Symbol("xchg")
atomic_load = Symbol("load")


class _Compiler(Function):
    def __init__(self, definition: ast.FunctionDef, namespace: dict[str, Any], imports: dict[str, int]) -> None:
        super().__init__()
        self._namespace, self._imports = namespace, imports
        parameters = [parameter.arg for parameter in definition.args.args]
        self._locals = {name: self.variable(leaf(Register(f"%{name}_", "i64"), int64)) for name in parameters}
        self._block(definition.body)
        header = f"define i64 @{definition.name}({', '.join(f'i64 %{name}_' for name in parameters)}) nounwind {{"
        self.text = "\n".join([header, *self.entry, *self.lines, "ret i64 0", "}"])

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._word(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, word in zip(targets, list(map(self._word, values)), strict=True):
                    self._assign(target, word)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._word(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self._word(ast.BinOp(target, op, value)))
            case ast.If(test, body, otherwise):
                condition = self.pin(self._word(test) != 0)
                for taken, block in ((condition, body), (~condition, otherwise))[: 1 + bool(otherwise)]:
                    with self.when(taken):
                        self._block(block)
            case ast.While(test, body, []):
                with self.repeat(lambda: self._word(test) != 0):
                    self._block(body)
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                with self.range(*[0] * (len(bounds) == 1), *map(self._word, bounds)) as index:
                    self._assign(target, index)
                    self._block(body)
            case ast.Return(value):
                self.lines.append(f"ret {self.emit(self._word(value or ast.Constant(0)))}")
                self.begin_block(self.fresh())
            case _:
                raise SyntaxError(f"not in the native subset: {ast.unparse(node)}")

    def _address(self, node: ast.expr) -> Value:
        match node:
            case ast.Subscript(base, index):
                return self._word(base) + 8 * self._word(index)
            case ast.Attribute(base, field):
                return self._word(base) + 8 * _FIELDS[field]
        raise SyntaxError(f"not in the native subset: {ast.unparse(node)}")

    def _assign(self, target: ast.expr, word: Value) -> None:
        if not isinstance(target, ast.Name):
            self.store(self._address(target), word, int64)
        elif target.id in self._locals:
            self._locals[target.id].set(word)
        else:
            self._locals[target.id] = Variable(self, word)

    def _word(self, node: ast.expr) -> Value:
        return self._expression(node).astype(int64)

    def _expression(self, node: ast.expr) -> Value:
        value: Value
        match node:
            case ast.Constant(int(number)):
                value = const(number, int64)
            case ast.Name(name):
                value = self._locals[name].get() if name in self._locals else self._global(self._namespace[name])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                value = _OPERATORS[type(op)](self._word(left), self._word(right))
            case ast.UnaryOp(op, operand):
                value = _OPERATORS[type(op)](self._word(operand))
            case ast.BoolOp(ast.And(), operands):
                value = self._word(reduce(lambda x, y: ast.IfExp(x, y, ast.Constant(0)), operands))
            case ast.BoolOp(ast.Or(), operands):
                value = self._word(reduce(lambda x, y: ast.IfExp(x, ast.Constant(1), y), operands)) != 0
            case ast.IfExp(test, chosen, otherwise):
                result, condition = self.variable(0), self.pin(self._word(test).astype(bool_))
                for taken, branch in ((condition, chosen), (~condition, otherwise)):
                    with self.when(taken):
                        result.set(self._word(branch))
                value = result.get()
            case ast.Call(callee, arguments, []):
                value = self._call(callee, arguments)
            case _:
                value = self.load(self._address(node), int64)
        return value

    def _global(self, meaning: Any) -> Value:
        if isinstance(meaning, int):
            return const(meaning, int64)
        name = meaning.__name__ if isinstance(meaning, FunctionType) else meaning.name
        if isinstance(meaning, Symbol):
            self.globals[f"@{name} = external global i8"] = None
            if meaning.address is not None:
                self._imports[name] = meaning.address
        return leaf(self.pure(f"ptrtoint ptr @{name} to i64", "i64"), int64)

    def _call(self, callee: ast.expr, arguments: list[ast.expr]) -> Value:
        name = callee.id if isinstance(callee, ast.Name) and callee.id not in self._locals else ""
        meaning = self._namespace.get(name)
        if meaning is stack:
            size = eval(ast.unparse(arguments[0]), self._namespace)
            return self.stack(8 * (size if isinstance(size, int) else len(inspect.get_annotations(size))))
        words = list(map(self._word, arguments))
        if name in _BUILTINS:
            return _BUILTINS[name](*words)
        pointer = self._pointer(words[0]) if words else None
        if meaning is pause:
            if platform.machine() == "x86_64":
                self.lines.append(self.declare("void", "llvm.x86.sse2.pause"))
            return const(0, int64)
        if meaning is atomic_load:
            return self._extend(f"load atomic i64, {pointer} seq_cst, align 8", "i64")
        if meaning is atomic_add or meaning is atomic_swap:
            return self._extend(f"atomicrmw {meaning.name} {pointer}, {self.emit(words[1])} seq_cst", "i64")
        returns = meaning.returns if isinstance(meaning, Symbol) else "i64"
        passed = ", ".join(str(self.emit(word)) for word in words)
        return self._extend(f"call {returns} {self._pointer(self._word(callee)).name}({passed})", returns)

    def _extend(self, instruction: str, type_: str) -> Value:
        register = self.instruction(instruction, type_)
        if type_ != "i64":
            register = self.instruction(f"{'bitcast' if type_ == 'double' else 'zext'} {register} to i64", "i64")
        return leaf(register, int64)


def compile_modules(modules: Sequence[ModuleType], exports: Sequence[Callable[..., Word]]) -> list[int]:
    """Compile every function of the modules, together, and give the addresses of `exports`."""
    imports: dict[str, int] = {}
    functions = [
        _Compiler(node, vars(module), imports)
        for module in modules
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.FunctionDef)
    ]
    declarations = {line: None for function in functions for line in function.globals}
    source = "\n".join([*declarations, *(function.text for function in functions)])
    return jit.load(source, [function.__name__ for function in exports], imports, optimize=True)
