"""An op's declaration, and the registry of ops."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from opconform.harness import registry
from opconform.harness.bounds import Rule, exact
from opconform.harness.dtypes import DType, as_dtype, double, wider
from opconform.harness.errors import unknown
from opconform.harness.shapes import Elementwise
from opconform.harness.signature import REQUIRED, Parameter, read_parameters

Function = TypeVar("Function", bound=Callable[..., Any])


class Gradient(NamedTuple):
    """`reference(g, *the op's arguments)` gives a gradient for each operand in `operands` (default: the data operands).

    It may leave them broadcast. Without a rule, the reference itself is the one stable algorithm.
    """

    reference: Callable[..., Any]
    rule: Rule | None = None
    operands: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    family: str
    reference: Callable[..., Any]
    dtypes: tuple[DType, ...]
    rule: Rule = exact
    infer: Callable[..., Any] | None = None  # the reference's signature over Specs; None runs the reference on ones
    gradient: Gradient | None = None
    unspecified: Callable[..., Any] | None = None  # elementwise: a mask of the inputs for which any outcome conforms
    computes_in: Callable[[DType], DType] | None = None  # default: `double` under the exact rule, else `wider`
    across_calls: Callable[..., str | None] | None = None  # (call, outputs, run): what further calls show to be wrong
    may_alias: bool = False  # whether an output may be a view of an input
    has_reference: bool = True  # False when `reference` is itself a kernel, and so proves nothing about values
    outputs: tuple[str, ...] = ()  # their names, if it gives them any

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return read_parameters(self.reference)

    @cached_property
    def operands(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters.values() if parameter.is_operand)

    @cached_property
    def operand_names(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.operands)

    @cached_property
    def positional_names(self) -> tuple[str, ...]:
        return tuple(name for name, parameter in self.parameters.items() if not parameter.keyword_only)

    @cached_property
    def data_operands(self) -> tuple[str, ...]:
        return tuple(operand.name for operand in self.operands if operand.role == "data")

    @property
    def signature(self) -> str:
        words = [p.name if p.default is REQUIRED else f"{p.name}={p.default!r}" for p in self.parameters.values()]
        if len(self.positional_names) < len(words):
            words.insert(len(self.positional_names), "*")
        return f"{self.name}({', '.join(words)})"

    @property
    def differentiable_operands(self) -> tuple[str, ...]:
        return (self.gradient and self.gradient.operands) or self.data_operands

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.infer, Elementwise)

    def wide_dtype(self, dtype: DType) -> DType:
        return (self.computes_in or (double if self.rule is exact else wider))(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_op, (self.name,)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


_ops: dict[str, Op] = {}


def op(dtypes: Iterable[Any], rule: Rule = exact, **fields: Any) -> Callable[[Function], Function]:
    """Declare the decorated NumPy function as the meaning of the op with its name. Its module names its family."""

    def declare(reference: Function) -> Function:
        family = reference.__module__.rpartition(".")[2]
        register_op(Op(reference.__name__, family, reference, tuple(map(as_dtype, dtypes)), rule, **fields))
        return reference

    return declare


def register_op(declared: Op, *, replace: bool = False) -> None:
    if declared.reference.__module__ not in registry.op_modules:
        all_ops()  # so that a clash with a built-in op is reported here, at its cause
    if declared.name in _ops and _ops[declared.name].has_reference and not replace:
        raise ValueError(f"an op named {declared.name!r} is already declared in {_ops[declared.name].family}")
    _ops[declared.name] = declared
    registry.changed()


_imported: set[str] = set()


def all_ops() -> dict[str, Op]:
    if len(_imported) < len(registry.op_modules):
        for module in registry.op_modules:
            import_module(module)
            _imported.add(module)
    return _ops


def get_op(name: str) -> Op:
    if name not in all_ops():
        raise unknown("op", name, _ops)
    return _ops[name]
