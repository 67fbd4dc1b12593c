"""Which SPIR-V type stands for each type, on a given target."""

from variform.dialects import gpu
from variform.dialects.spirv import types as spirv
from variform.dialects.spirv.attributes import StorageClassAttr, TargetEnvAttr
from variform.errors import CompileError
from variform.ir.conversion import TypeConverter
from variform.ir.interning import Type
from variform.ir.types import (
    BF16,
    F32,
    I1,
    I8,
    I32,
    I64,
    INDEX,
    FloatType,
    IntegerType,
    MemRefType,
    VectorType,
    byte_width,
)

# An emulated 64-bit integer: its low word, then its high word.
WORD_PAIR = VectorType((2,), I32)
_MATRIX_USES = {"AOp": "MatrixA", "BOp": "MatrixB", "COp": "MatrixAcc"}


class UnsupportedTypeError(CompileError):
    """A target has no way to hold a type."""


def size_in_bytes(type: Type) -> int:
    if isinstance(type, spirv.PointerType):
        return 8
    if isinstance(type, VectorType):
        return type.element_count * byte_width(type.element)
    return byte_width(type)


class SpirvTypeConverter(TypeConverter):
    """Without `emulate`, a type that the target lacks is an error, and isn't built from words."""

    def __init__(self, target: TargetEnvAttr, emulate: bool = True, index_bits: int = 32) -> None:
        super().__init__()
        self.target = target
        self.emulate = emulate
        if index_bits == 64 and not target.has("Int64"):
            raise UnsupportedTypeError("a 64-bit index needs the capability Int64")
        self.index = {32: I32, 64: I64}[index_bits]
        self._converted: dict[Type, Type] = {}

    def convert(self, type: Type) -> Type:
        if type not in self._converted:
            self._converted[type] = self._convert(type)
        return self._converted[type]

    def _convert(self, type: Type) -> Type:
        match type:
            case IntegerType() | FloatType():
                return self._scalar(type, None)
            case VectorType():
                return self._vector(type, self.convert(type.element))
            case MemRefType():
                return self._pointer(type)
            case gpu.MatrixType():
                element, use = self._native(type.element, None), _MATRIX_USES[type.use]
                if isinstance(element, IntegerType):
                    element = IntegerType(element.width, "s")
                return spirv.CooperativeMatrixType(
                    type.rows, type.columns, element, "Subgroup", use
                )
        return self.index if type is INDEX else type

    def is_packed(self, buffer: MemRefType) -> bool:
        """Whether several of a buffer's elements share each 32-bit word."""
        stored = self.stored_type(buffer)
        return size_in_bytes(stored) > size_in_bytes(self._in_memory(buffer.element))

    def stored_type(self, buffer: MemRefType) -> Type:
        """The elements of the array that holds a buffer."""
        element, storage_class = self._in_memory(buffer.element), _storage_class(buffer)
        if isinstance(element, VectorType):
            return self._vector(element, self._native(element.element, storage_class))
        stored = self._scalar(element, storage_class)
        # A word of packed floats is no float: as one, it could be flushed or made a NaN.
        return I32 if stored is F32 and element is not F32 else stored

    def _in_memory(self, element: Type) -> Type:
        return I8 if element is I1 else self.index if element is INDEX else element

    def _lacking(self, type: Type, storage_class: str | None) -> str | None:
        assert isinstance(type, IntegerType | FloatType)
        if type is not I1 and type.width not in (8, 16, 32, 64):
            raise UnsupportedTypeError(f"SPIR-V has no type for {type}")
        capability = spirv.scalar_capability(type, storage_class)
        # Arithmetic on bf16 is always done in f32.
        is_native = capability is None or (self.target.has(capability) and type is not BF16)
        return None if is_native else capability

    def _native(self, type: Type, storage_class: str | None) -> Type:
        if capability := self._lacking(type, storage_class):
            place = f" in {storage_class} memory" if storage_class else ""
            raise UnsupportedTypeError(f"{type}{place} needs the capability {capability}")
        return type

    def _scalar(self, type: Type, storage_class: str | None) -> Type:
        if not self.emulate or not self._lacking(type, storage_class):
            return self._native(type, storage_class)
        if isinstance(type, IntegerType):
            return WORD_PAIR if type.width == 64 else IntegerType(32, type.signedness)
        return F32 if byte_width(type) < 4 else self._native(type, None)

    def _vector(self, type: VectorType, element: Type) -> Type:
        if type.shape == (1,):
            return element
        if type.shape not in ((2,), (3,), (4,)):
            raise UnsupportedTypeError(f"SPIR-V has vectors of 2 to 4 lanes, and no {type}")
        if element is WORD_PAIR:
            raise UnsupportedTypeError(f"{type} needs the capability Int64")
        return type.with_element(element)

    def _pointer(self, buffer: MemRefType) -> Type:
        storage_class, stored = _storage_class(buffer), self.stored_type(buffer)
        has_layout = storage_class in spirv.EXPLICIT_LAYOUT
        stride = size_in_bytes(stored) if has_layout else 0
        array: Type = spirv.RuntimeArrayType(stored, stride)
        if buffer.layout is not None:
            raise UnsupportedTypeError("a buffer with strides must be flattened first")
        if buffer.is_static and buffer.element_count:
            size = buffer.element_count * size_in_bytes(self._in_memory(buffer.element))
            array = spirv.ArrayType(-(-size // size_in_bytes(stored)), stored, stride)
        return spirv.PointerType(spirv.StructType((array,), (0,) * has_layout), storage_class)


def _storage_class(buffer: MemRefType) -> str:
    if not isinstance(buffer.memory_space, StorageClassAttr):
        raise UnsupportedTypeError("a buffer needs a SPIR-V storage class")
    return buffer.memory_space.value
