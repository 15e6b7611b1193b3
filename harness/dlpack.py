"""DLPack for host arrays. NumPy's knows no bfloat16, so such an array crosses as uint16 in a relabelled capsule."""

import ctypes
from typing import Any

import numpy as np

from opconform.harness.dtypes import Array, bfloat16

_UINT, _BFLOAT = 1, 4  # DLDataTypeCode
# Where DLTensor.dtype.code lies in each kind of capsule.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _name_of(capsule)
    return ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name])


def export_capsule(array: Any, **options: Any) -> Any:
    if not (isinstance(array, np.ndarray) and array.dtype == bfloat16):
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT
    return capsule


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = export_capsule(self.source, **options)
        if (code := _type_code(capsule)).value == _BFLOAT:
            code.value, self.is_bfloat16 = _UINT, True
        return capsule


def import_array(source: Any) -> Array:
    """Shares the memory of a host array, and copies any other."""
    relabelled = _Relabelled(source)
    on_host = source.__dlpack_device__()[0] == 1
    array = np.from_dlpack(relabelled, device=None if on_host else "cpu")
    return array.view(bfloat16) if relabelled.is_bfloat16 else array
