"""Other libraries' tensors as NumPy arrays, without a copy."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from variform.runtime.driver import Array
from variform.runtime.scalars import dtype_named

# Where a DLTensor has its type's code, after the data pointer, the device and the rank.
_TYPE_CODE_OFFSET = 20
_UNSIGNED, _BFLOAT = 1, 4
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (RuntimeError, BufferError):
        # NumPy refuses bfloat16, so it is told that the elements are integers.
        capsule = tensor.__dlpack__()
        address = _capsule_pointer(capsule, b"dltensor") + _TYPE_CODE_OFFSET
        code = ctypes.c_uint8.from_address(address)
        if code.value != _BFLOAT:
            raise
    code.value = _UNSIGNED
    relabelled: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    return np.from_dlpack(relabelled).view(dtype_named("bfloat16"))
