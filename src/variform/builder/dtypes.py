"""The element types of tensors, as NumPy dtypes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from variform.ir.interning import Type
from variform.ir.types import I8, dtype_of, type_of_dtype

DType = np.dtype[Any]
Array = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT32: DType = np.dtype(np.uint32)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class _Named:
    """Some dtypes, known by name, because ml_dtypes takes longer to import than the compiler."""

    def __init__(self, *names: str) -> None:
        self.names = frozenset(names)

    def __contains__(self, dtype: DType) -> bool:
        return dtype.type.__name__ in self.names


HALVES = _Named("float16", "bfloat16")
# These are only moved and converted. Each element takes a byte, as it does in ml_dtypes.
NARROW_INTEGERS = _Named("int2", "int4", "uint2", "uint4")
NARROW_FLOATS = _Named(
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)
NARROW = _Named(*NARROW_INTEGERS.names, *NARROW_FLOATS.names)


def is_float(dtype: DType) -> bool:
    return dtype in (FLOAT32, FLOAT64) or dtype in HALVES


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return FLOAT32 if dtype in HALVES else dtype


def limits(dtype: DType) -> Any:
    import ml_dtypes

    describe: Any = (
        ml_dtypes.finfo if is_float(dtype) or dtype in NARROW_FLOATS else ml_dtypes.iinfo
    )
    return describe(dtype)


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == BOOL else (limits(dtype).min, limits(dtype).max)


def ir_type(dtype: DType) -> Type:
    return I8 if dtype in NARROW else type_of_dtype(dtype)


def signless(array: Array) -> Array:
    """The same bits, in the dtype that the IR holds them in."""
    return array.view(dtype_of(ir_type(array.dtype)))


def is_supported(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind in "biu" or dtype in NARROW


def bits(dtype: DType) -> int:
    """The width of an element in an ONNX file."""
    if dtype not in NARROW:
        return dtype.itemsize * 8
    return int(limits(dtype).bits)
