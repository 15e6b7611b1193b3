"""The parts of the CPython and NumPy C interfaces that native code uses."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.device_kernels.cpu.native.language import Record, Symbol, Word


class List(Record):
    references: Word
    type: Word
    length: Word
    list_items: Word


class NdArray(Record):
    """`PyArrayObject_fields`. `ndim` is a C int, so only the low half of its word counts."""

    references: Word
    type: Word
    data: Word
    ndim: Word
    dimensions: Word
    byte_strides: Word
    base: Word
    descr: Word


class Descr(Record):
    """`PyArray_Descr`. `codes` packs the kind, character, byte order and flags as bytes, and then the type number."""

    references: Word
    type: Word
    scalar_type: Word
    codes: Word


INT_MASK = 0xFFFF_FFFF
TUPLE_ITEMS = tuple.__basicsize__ // 8  # the word that holds the first
WRITEABLE = 0x400
_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x02


def _python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _api(name: str, returns: str = "i64") -> Symbol:
    return Symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value, returns)


def python_object(name: str, value: object) -> Symbol:
    """An object that lives as long as the process."""
    return Symbol(f"object.{name}", id(value))


_capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
_table = _python("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
_numpy = _table(_capsule, None)

new_array = Symbol("PyArray_NewFromDescr", _numpy[94])
set_base = Symbol("PyArray_SetBaseObject", _numpy[282], "i32")

incref, decref = _api("Py_IncRef"), _api("Py_DecRef")
release_gil, acquire_gil = _api("PyEval_SaveThread"), _api("PyEval_RestoreThread")
is_subtype = _api("PyType_IsSubtype", "i32")
get_item, call_object = _api("PyObject_GetItem"), _api("PyObject_Vectorcall")
new_bytes, new_int, new_tuple = _api("PyBytes_FromStringAndSize"), _api("PyLong_FromLongLong"), _api("PyTuple_New")
tuple_size, tuple_item, set_tuple_item = _api("PyTuple_Size"), _api("PyTuple_GetItem"), _api("PyTuple_SetItem")
int_bits, float_bits = _api("PyLong_AsUnsignedLongLongMask"), _api("PyFloat_AsDouble", "double")
find_item, int_value = _api("PyDict_GetItem"), _api("PyLong_AsLongLongAndOverflow")
reserve, release = _api("PyMem_Malloc"), _api("PyMem_Free")
error_occurred, out_of_memory = _api("PyErr_Occurred"), _api("PyErr_NoMemory")

ARRAY, TUPLE = python_object("ndarray", np.ndarray), python_object("tuple", tuple)
LIST = python_object("list", list)
BOOL, INT, FLOAT = python_object("bool", bool), python_object("int", int), python_object("float", float)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = _python("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_definitions: list[_MethodDef] = []  # a builtin points into its definition


def builtin(name: str, address: int, *, keywords: bool = False) -> Callable[[object], Callable[..., Any]]:
    """Native `function(self, arguments, count)` as a builtin: the result binds `self` and gives the callable."""
    flags = _METH_FASTCALL | _METH_KEYWORDS * keywords  # the keywords' names are then a fourth parameter
    _definitions.append(definition := _MethodDef(name.encode(), address, flags, None))
    return lambda bound: _new_function(ctypes.addressof(definition), bound, None)
