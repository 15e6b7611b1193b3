"""An op's parameters, read from its reference function's annotations."""

import inspect
from collections.abc import Callable
from numbers import Complex, Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

import numpy as np

from opconform.harness.dtypes import Array, DType, Scalar, as_dtype

# `Array`, `Operand` and `list[Array]` mark data operands, which are promoted to one dtype. These keep their own:
Indices: TypeAlias = Annotated[Array, "integer"]
Mask: TypeAlias = Annotated[Array, "bool"]
AnyArray: TypeAlias = Annotated[Array, "any"]
Operand: TypeAlias = Array | Scalar

REQUIRED: Any = inspect.Parameter.empty
_NUMBERS: dict[Any, type] = {int: Integral, float: Real, complex: Complex}


class Parameter(NamedTuple):
    name: str
    role: str  # "attribute", "data", or the kind of dtype that the operand has: "integer", "bool", "any"
    is_list: bool
    keyword_only: bool
    default: Any
    options: tuple[Any, ...]  # the types of plain Python value that it takes

    @property
    def is_operand(self) -> bool:
        return self.role != "attribute"

    def convert(self, op_name: str, value: Any) -> Any:
        """A plain value in the form that kernels get it."""
        try:
            return _convert(self.options, value)
        except TypeError:
            wanted = ["a list of tensors" if self.is_list else "a tensor"] * self.is_operand
            wanted += [_describe(option) for option in self.options]
            shown = f"<{type(value).__name__}>" if isinstance(value, np.ndarray) else repr(value)
            raise TypeError(f"{op_name}: {self.name}={shown} must be {' or '.join(wanted)}") from None
        except ValueError as error:
            raise ValueError(f"{op_name}: {self.name}={value!r}: {error}") from None


def read_parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    return {name: _read(p) for name, p in inspect.signature(function, eval_str=True).parameters.items()}


def _read(parameter: inspect.Parameter) -> Parameter:
    keyword_only = parameter.kind is parameter.KEYWORD_ONLY
    annotation = parameter.annotation
    if annotation is REQUIRED:
        annotation = Any if keyword_only else Array if parameter.default is REQUIRED else Array | None
    role, is_list, options = "attribute", False, []
    for member in _members(annotation):
        if get_origin(member) is Annotated:
            role = get_args(member)[1]
        elif _is_array(member):
            role = "data"
        elif get_origin(member) is list and _is_array(get_args(member)[0]):
            role, is_list = "data", True
        else:
            options.append(member)
    return Parameter(parameter.name, role, is_list, keyword_only, parameter.default, tuple(options))


def _is_array(annotation: Any) -> bool:
    return annotation in (Array, np.ndarray)


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _convert(options: tuple[Any, ...], value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in options or Any in options:
        return value
    choices: list[str] = []
    for option in options:
        origin, inner = get_origin(option), get_args(option)
        if option in _NUMBERS and isinstance(value, _NUMBERS[option]) and not isinstance(value, bool):
            return option(value)
        if option == DType and isinstance(value, str | type | np.dtype):
            return as_dtype(value)
        if origin is Literal and isinstance(value, str):
            choices += inner
        if origin in (tuple, list) and isinstance(value, tuple | list):
            if origin is list or inner[-1] is ...:
                inner = inner[:1] * len(value)
            if len(inner) == len(value):
                return tuple(_convert(_members(each), item) for each, item in zip(inner, value, strict=True))
    if choices and value not in choices:
        raise ValueError(f"choose from {', '.join(choices)}")
    if not choices:
        raise TypeError
    return value


def _describe(option: Any) -> str:
    if option is NoneType:
        return "None"
    if option == DType:
        return "a dtype"
    return option.__name__ if type(option) is type else str(option).replace("typing.", "")
