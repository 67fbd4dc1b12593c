"""ONNX's element types: their codes, their names in ONNX Runtime, and NumPy's types for them."""

from typing import Any

import numpy as np

from variform.onnxruntime.errors import InvalidArgument
from variform.runtime.scalars import dtype_named

# NumPy's names, by ONNX's codes.
_DTYPE_NAMES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"},
    **{17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz"},
    **{21: "uint4", 22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2"},
}
_RENAMED = {
    "float32": "float",
    "float64": "double",
    "float8_e8m0fnu": "float8e8m0",
    "object": "string",
}


def type_name(dtype_name: str) -> str:
    return f"tensor({_RENAMED.get(dtype_name, dtype_name).replace('_', '')})"


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """Takes ONNX's code, or whatever `np.dtype` does."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _DTYPE_NAMES:
        raise InvalidArgument(f"Variform has no tensors of ONNX's element type {element_type}")
    return dtype_named(_DTYPE_NAMES[element_type])


def code_of(name: str) -> int:
    """Takes a name such as "tensor(float)"."""
    for code, dtype_name in _DTYPE_NAMES.items():
        if type_name(dtype_name) == name:
            return code
    raise ValueError(f"Variform has no values of type {name}")
