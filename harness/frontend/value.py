"""What tensors and variables share: Python's operators, a name, and the call that made them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from opconform.harness.call import Call
from opconform.harness.dtypes import DType, Shape

_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_UNARY = {"negative": "neg", "positive": "pos", "abs": "abs", "bitwise_invert": "invert"}
_BINARY = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "pow": "pow", "matmul": "matmul", "bitwise_and": "and", "bitwise_or": "or",
    "bitwise_xor": "xor", "bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift",
}  # fmt: skip
OPERATORS = _COMPARISONS | _UNARY | _BINARY

_serial = count()


def unique_name(stem: str) -> str:
    return f"{stem}_{next(_serial)}"


@dataclass(slots=True)
class State:
    place: Any = None  # where new tensors go; None is the first default place
    building: bool = False  # whether ops are added to a program rather than run


state = State()


class Origin(NamedTuple):
    """A call on values. `serial` grows with time, so it orders any graph."""

    call: Call
    outputs: tuple[Any, ...]  # the Spec of each
    serial: int

    @classmethod
    def of(cls, call: Call, outputs: tuple[Any, ...]) -> "Origin":
        return cls(call, outputs, next(_serial))


class Value:
    __slots__ = ("__dict__", "__weakref__")
    __array_ufunc__ = None  # NumPy then leaves `array < value` to us

    shape: Shape
    dtype: DType
    name: str
    stop_gradient: bool
    origin: Origin | None = None
    position = 0  # among its origin's outputs

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __hash__(self) -> int:
        return id(self)


def install_operators(function_of: Callable[[str], Callable[..., Any]]) -> None:
    """Each operator looks its function up on first use, and then is that function."""

    def install(op: str, method: str, reflected: bool = False) -> None:
        def first_use(*operands: Any) -> Any:
            function = function_of(op)
            setattr(Value, method, (lambda y, x: function(x, y)) if reflected else function)
            return getattr(Value, method)(*operands)

        setattr(Value, method, first_use)

    for op, stem in OPERATORS.items():
        install(op, f"__{stem}__")
    for op, stem in _BINARY.items():
        install(op, f"__r{stem}__", reflected=True)
    install("astype", "astype")
