"""The C ABI of include/opconform/abi.h, and calls across it."""

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p, py_object
from pathlib import Path
from typing import Any, NamedTuple

from opconform.harness.dtypes import ALL
from opconform.harness.errors import Unsupported, UsageError
from opconform.harness.guards import GUARD_BYTES
from opconform.harness.shapes import Spec

VERSION = 1

_HOST, _CUDA = 1, 2  # DLPack's device types
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # and its type codes; "V" is bfloat16's kind
_CODES = {dtype: (_KIND_CODES[dtype.kind], 8 * dtype.itemsize) for dtype in ALL}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_ERRORS = (ValueError, TypeError, Unsupported, RuntimeError)


class LoadError(UsageError):
    """A library cannot be used. The message says what to change."""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    def spec(self) -> Spec:
        return Spec(tuple(self.shape[: self.ndim]), _DTYPES[self.code, self.bits])


class Value(ctypes.Structure):
    _fields_ = (("items", c_void_p), ("count", c_int64))


_AddOutput = CFUNCTYPE(None, py_object, POINTER(Tensor))
_Fail = CFUNCTYPE(None, py_object, c_int32, c_char_p)
_add_output = _AddOutput(lambda replies, tensor: replies.append(tensor.contents.spec()))
_fail = _Fail(lambda replies, kind, message: replies.append(_ERRORS[kind](message.decode(errors="replace"))))


class Call(ctypes.Structure):
    _fields_ = (
        ("arguments", POINTER(Value)),
        ("tensors", POINTER(Tensor)),
        ("bytes", POINTER(c_int64)),
        ("input_count", c_int32),
        ("tensor_count", c_int32),
        ("host", py_object),
        ("add_output", _AddOutput),
        ("fail", _Fail),
    )


class Argument(NamedTuple):
    type: str  # of one item: "Input", "Output", "bool", "int", "int64", "float" or "str"
    items: Sequence[Any] | None


class Function(ctypes.Structure):
    _fields_ = (("parameters", c_char_p), ("run", CFUNCTYPE(None, c_void_p, POINTER(Call))), ("function", c_void_p))

    def __bool__(self) -> bool:
        return self.parameters is not None

    def __call__(self, arguments: Sequence[Argument]) -> list[Spec]:
        """The specs that it infers, if any. Each Output must lie between guard bands, and come after the Inputs."""
        inputs = [array for kind, items in arguments if kind == "Input" for array in items or ()]
        outputs = [array for kind, items in arguments if kind == "Output" for array in items or ()]
        described = [_describe(array, 0) for array in inputs] + [_describe(array, GUARD_BYTES) for array in outputs]
        tensors = _array(Tensor, [tensor for tensor, _ in described])
        values, kept, address = [], list[Any](), ctypes.addressof(tensors)
        for kind, items in arguments:
            if items is None:
                values.append(Value(None, -1))
            elif kind in ("Input", "Output"):
                values.append(Value(address, len(items)))
                address += len(items) * ctypes.sizeof(Tensor)
            else:
                values.append(_attribute(kind, items, kept))
        replies: list[Any] = []
        sizes = _array(c_int64, [size for _, size in described])
        call = Call(_array(Value, values), tensors, sizes, len(inputs), len(tensors), replies, _add_output, _fail)
        self.run(self.function, call)
        if replies and isinstance(replies[-1], Exception):
            raise replies[-1]
        return replies


class Op(ctypes.Structure):
    _fields_ = (
        ("signature", c_char_p),
        ("target", c_char_p),
        ("dtypes", c_uint32),
        ("strided", c_uint32),
        ("forward", Function),
        ("backward", Function),
        ("infer", Function),
        ("next", c_void_p),
    )


def read_ops(path: Path) -> Iterator[Op]:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise LoadError(f"it cannot be loaded: {error}") from None
    if not (hasattr(library, "opconform_abi_version") and hasattr(library, "opconform_ops")):
        raise LoadError("it is not a custom-op library: none of its sources includes <opconform/extension.h>")
    if (version := library.opconform_abi_version()) != VERSION:
        raise LoadError(f"it was built for ABI version {version}, and this opconform has {VERSION}; rebuild it")
    library.opconform_ops.restype = c_void_p
    address = library.opconform_ops()
    while address:
        yield (op := Op.from_address(address))
        address = op.next


def _array(item_type: Any, items: Sequence[Any]) -> Any:
    return (item_type * len(items))(*items)


def _attribute(kind: str, items: Sequence[Any], kept: list[Any]) -> Value:
    """`kept` holds on to the memory that the value points to."""
    if kind == "str":
        texts = [_attribute("char", item.encode(), kept) for item in items]
        kept.append(_array(Value, texts))
    else:
        kept.append(_array({"float": ctypes.c_double, "char": ctypes.c_uint8}.get(kind, c_int64), items))
    return Value(ctypes.addressof(kept[-1]), len(items))


def _describe(array: Any, guard: int) -> tuple[Tensor, int]:
    """A Spec or a NumPy or CuPy array as a tensor, and the size of the memory that it spans."""
    shape, itemsize = array.shape, array.dtype.itemsize
    strides = getattr(array, "strides", (0,) * len(shape))
    tensor = Tensor(None, _HOST, 0, len(shape), *_CODES[array.dtype], 1, _array(c_int64, shape))
    tensor.strides = _array(c_int64, [stride // itemsize for stride in strides])
    if isinstance(array, Spec):
        return tensor, 0
    if hasattr(array, "ctypes"):
        address = array.ctypes.data
    else:
        address, tensor.device_type, tensor.device_id = array.data.ptr, _CUDA, array.device.id
    if not array.size:  # an empty slice may point anywhere in its buffer
        tensor.data = address
        return tensor, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    tensor.byte_offset = guard - sum(reach for reach in reaches if reach < 0)
    tensor.data = address - tensor.byte_offset
    return tensor, sum(map(abs, reaches)) + itemsize + 2 * guard
