"""What a library says of one op: a signature in Python's syntax, and functions that must agree with it."""

import ast
import inspect
import re
from dataclasses import dataclass
from types import GenericAlias
from typing import Any, NamedTuple

from opconform.device_kernels.extension import abi
from opconform.device_kernels.extension.abi import LoadError
from opconform.harness.dtypes import ALL, Array, DType
from opconform.harness.signature import REQUIRED, AnyArray

TYPES: dict[str, Any] = {
    "Tensor": Array, "AnyTensor": AnyArray, "bool": bool, "int": int, "int64": int, "float": float, "str": str,
}  # fmt: skip
_ANNOTATION = re.compile(r"(?:list\[(?P<item>\w+)\]|(?P<single>\w+))(?P<optional> \| None)?")
_BITS = {"int": 32, "int64": 64}


class Slot(NamedTuple):
    """One parameter."""

    name: str
    type: str
    is_list: bool = False
    is_optional: bool = False
    default: Any = REQUIRED
    keyword_only: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.type.endswith("Tensor")

    @property
    def item_type(self) -> str:
        return "Input" if self.is_tensor else self.type

    def spelling(self) -> str:
        """As the header describes a C++ parameter."""
        return (f"list[{self.item_type}]" if self.is_list else self.item_type) + " | None" * self.is_optional

    def parameter(self) -> inspect.Parameter:
        annotation = GenericAlias(list, TYPES[self.type]) if self.is_list else TYPES[self.type]
        kind = inspect.Parameter.KEYWORD_ONLY if self.keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        annotation = annotation | None if self.is_optional else annotation
        return inspect.Parameter(self.name, kind, default=self.default, annotation=annotation)

    def argument(self, value: Any) -> abi.Argument:
        """Raises TypeError for a value of another type. One item stands for a list of one, and a dtype for its name."""
        if value is None and self.is_optional:
            return abi.Argument(self.item_type, None)
        items = list(value) if self.is_list and isinstance(value, list | tuple) else [value]
        items = [str(item) if hasattr(item, "itemsize") and self.type == "str" else item for item in items]
        for item in items:
            if self.type in TYPES and not self._admits(item):
                shown = "" if hasattr(value, "ndim") else f"={value!r}"
                raise TypeError(f"{self.name}{shown} is not the {self.spelling()} that the library takes")
            if (bits := _BITS.get(self.type)) and not -(2 ** (bits - 1)) <= item < 2 ** (bits - 1):
                raise ValueError(f"{self.name}={value!r} does not fit in {bits} bits")
        return abi.Argument(self.item_type, items)

    def _admits(self, item: Any) -> bool:
        if self.is_tensor:
            return hasattr(item, "ndim")
        return type(item) is TYPES[self.type] or (type(item) is int and self.type == "float")


@dataclass(frozen=True)
class Declaration:
    name: str
    slots: tuple[Slot, ...]
    outputs: tuple[str, ...]
    dtypes: tuple[DType, ...]
    target: str
    native: abi.Op

    @property
    def gradient_slots(self) -> list[Slot]:
        return [slot._replace(type="Output") for slot in self.slots if slot.type == "Tensor"]


def declare(native: abi.Op) -> Declaration:
    text = native.signature.decode(errors="replace")
    dtypes = tuple(dtype for bit, dtype in enumerate(ALL) if native.dtypes >> bit & 1)
    try:
        declared = Declaration(*parse(text), dtypes, native.target.decode(), native)
        _check(declared)
    except (SyntaxError, TypeError, ValueError) as error:
        raise LoadError(f'OPCONFORM_OP("{text}"): {getattr(error, "msg", error)}') from None
    return declared


def parse(text: str) -> tuple[str, tuple[Slot, ...], tuple[str, ...]]:
    """The name, parameters and outputs of `topk(x, *, k: int64 = 1) -> (values, indices)`. Nothing is evaluated."""
    function, *rest = ast.parse(f"def {text.strip()}: pass").body
    assert isinstance(function, ast.FunctionDef)
    given, returns = function.args, function.returns or ast.Name("out")
    if rest or given.vararg or given.kwarg or given.posonlyargs:
        raise ValueError("a signature has only named parameters")
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
    slots = tuple(
        _slot(each, default, each in given.kwonlyargs)
        for each, default in zip(given.args + given.kwonlyargs, defaults, strict=True)
    )
    outputs = tuple(map(ast.unparse, returns.elts if isinstance(returns, ast.Tuple) else [returns]))
    if not outputs or not all(map(str.isidentifier, outputs)):
        raise ValueError("name the outputs, as in `-> out` or `-> (values, indices)`")
    inspect.Signature([slot.parameter() for slot in slots])  # which refuses a name that is used twice
    return function.name, slots, outputs


def _slot(node: ast.arg, default: ast.expr | None, keyword_only: bool) -> Slot:
    name, annotation = node.arg, ast.unparse(node.annotation) if node.annotation else "Tensor"
    match = _ANNOTATION.fullmatch(annotation)
    if not match or (item := match["item"] or match["single"]) not in TYPES or annotation.startswith("list[Any"):
        raise ValueError(f"{name}: {annotation} is not one of {', '.join(TYPES)}, list[T] or T | None")
    if name == "name" or name.startswith("_"):
        raise ValueError(f"the parameter name {name!r} is reserved")
    value = REQUIRED if default is None else ast.literal_eval(default)
    value = tuple(value) if isinstance(value, list) else value
    slot = Slot(name, item, bool(match["item"]), bool(match["optional"]) or value is None, value, keyword_only)
    if default is not None:
        slot.argument(value)
    return slot


def _check(declared: Declaration) -> None:
    native, count = declared.native, len(declared.outputs)
    if not declared.dtypes:
        raise ValueError("it takes no dtype; add one, as in .dtypes(opconform::FLOAT32)")
    if not native.forward:
        raise ValueError("it has no .forward(function)")
    given = [slot.spelling() for slot in declared.slots]
    wanted = {
        "forward": given + ["Output"] * count,
        "backward": ["Input"] * count + given + [slot.spelling() for slot in declared.gradient_slots],
        "infer": given,
    }
    for role, types in wanted.items():
        if (function := getattr(native, role)) and (found := function.parameters.decode()) != ", ".join(types):
            raise ValueError(f"its {role} function takes ({found}), and must take ({', '.join(types)})")
