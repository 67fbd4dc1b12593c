"""The builtin types."""

import math
from functools import cache
from typing import Any, Final, Literal, Self

import numpy as np

from variform.ir.interning import Attribute, Type

DYNAMIC: Final = -1


class IntegerType(Type):
    width: int
    signedness: Literal["", "s", "u"] = ""


class IndexType(Type):
    pass


class FloatType(Type):
    spelling: str
    width: int


class NoneType(Type):
    pass


class ComplexType(Type):
    element: Type


class TupleType(Type):
    members: tuple[Type, ...]


class OpaqueType(Type):
    """A type of a dialect that isn't loaded."""

    text: str


class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]


class ShapedType(Type):
    shape: tuple[int, ...]
    element: Type

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape

    @property
    def element_count(self) -> int:
        assert self.is_static
        return math.prod(self.shape)

    def with_element(self, element: Type) -> Self:
        return type(self)(self.shape, element, *self.parameters[2:])


class TensorType(ShapedType):
    pass


class UnrankedTensorType(Type):
    element: Type


class VectorType(ShapedType):
    pass


class StridedLayout(Attribute):
    """Strides and an offset in elements; None is dynamic."""

    strides: tuple[int | None, ...]
    offset: int | None = 0


class MemRefType(ShapedType):
    layout: StridedLayout | None = None
    memory_space: Attribute | None = None


INDEX, NONE = IndexType(), NoneType()
I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
F16, BF16 = FloatType("f16", 16), FloatType("bf16", 16)
F32, F64 = FloatType("f32", 32), FloatType("f64", 64)

FLOAT_TYPES = (F16, F32, F64, BF16)


def element_type(type: Type) -> Type:
    """The element type of a shaped type; a scalar type is its own."""
    return type.element if isinstance(type, ShapedType) else type


def with_element(type: Type, element: Type) -> Type:
    """A type with the shape of `type`, if it has one, and the given elements."""
    return type.with_element(element) if isinstance(type, ShapedType) else element


def bit_width(type: Type) -> int:
    if isinstance(type, IndexType):
        return 64
    assert isinstance(type, IntegerType | FloatType), type
    return type.width


def byte_width(type: Type) -> int:
    """The bytes that a scalar takes in memory: a power of two, and one for an `i1`."""
    return 1 << ((bit_width(type) - 1) // 8).bit_length()


def has_dtype(type: Type) -> bool:
    return isinstance(type, IntegerType | IndexType | FloatType) and bit_width(type) <= 64


@cache
def dtype_of(type: Type) -> np.dtype[Any]:
    """How NumPy holds a scalar type. Signless integers are held as signed."""
    if type is BF16:
        # Slow to import, and seldom needed.
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return narrow
    if isinstance(type, FloatType):
        return np.dtype(f"f{type.width // 8}")
    if type is I1:
        return np.dtype(np.bool_)
    unsigned = isinstance(type, IntegerType) and type.signedness == "u"
    return np.dtype(f"{'u' if unsigned else 'i'}{byte_width(type)}")


def type_of_dtype(dtype: np.dtype[Any]) -> Type:
    """The signless scalar type that holds a NumPy dtype."""
    if dtype.kind == "b":
        return I1
    if dtype.kind in "iu":
        return IntegerType(dtype.itemsize * 8)
    return next(type for type in FLOAT_TYPES if dtype == dtype_of(type))
