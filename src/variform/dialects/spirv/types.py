"""SPIR-V's own types, and what any type needs from a target."""

from collections.abc import Iterator
from typing import Self

from variform.dialects.spirv.availability import Entry, needing
from variform.dialects.spirv.grammar import ENUMS, INSTRUCTIONS
from variform.ir.attribute_parser import AttributeParser
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.interning import Type
from variform.ir.types import BF16, I1, FloatType, IntegerType, VectorType

# The storage classes whose types carry strides and offsets.
EXPLICIT_LAYOUT = ("StorageBuffer", "PhysicalStorageBuffer", "Uniform", "PushConstant")

# In these storage classes a narrow scalar needs a storage capability, and not an arithmetic one.
_STORAGE_CAPABILITIES: dict[tuple[str | None, int], str] = {
    ("StorageBuffer", 8): "StorageBuffer8BitAccess",
    ("StorageBuffer", 16): "StorageBuffer16BitAccess",
    ("Uniform", 8): "UniformAndStorageBuffer8BitAccess",
    ("Uniform", 16): "UniformAndStorageBuffer16BitAccess",
    ("PushConstant", 8): "StoragePushConstant8",
    ("PushConstant", 16): "StoragePushConstant16",
    ("Input", 16): "StorageInputOutput16",
    ("Output", 16): "StorageInputOutput16",
}
_INTEGER_CAPABILITIES = {8: "Int8", 16: "Int16", 64: "Int64"}
_FLOAT_CAPABILITIES = {16: "Float16", 64: "Float64"}
MATRIX_USES = {
    "MatrixA": "MatrixAKHR",
    "MatrixB": "MatrixBKHR",
    "MatrixAcc": "MatrixAccumulatorKHR",
}


class PointerType(Type):
    name = "spirv.ptr"
    pointee: Type
    storage_class: str

    def print_parameters(self, printer: AttributePrinter) -> str:
        return f"<{printer.type(self.pointee)}, {self.storage_class}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        pointee = parser.type()
        parser.expect(",")
        storage_class = parser.keyword(*ENUMS["StorageClass"])
        parser.expect(">")
        return cls(pointee, storage_class)


def _elements_text(element: Type, stride: int, printer: AttributePrinter) -> str:
    return printer.type(element) + (f", stride={stride}" if stride else "")


def _parse_elements(parser: AttributeParser) -> tuple[Type, int]:
    """An array's element type and stride, and the closing bracket."""
    element, stride = parser.type(), 0
    if parser.accept(","):
        parser.expect("stride")
        parser.expect("=")
        stride = parser.int64()
    parser.expect(">")
    return element, stride


class ArrayType(Type):
    """A stride of 0 leaves the layout to the driver."""

    name = "spirv.array"
    length: int
    element: Type
    stride: int = 0

    def print_parameters(self, printer: AttributePrinter) -> str:
        return f"<{self.length} x {_elements_text(self.element, self.stride, printer)}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        length = parser.int64()
        parser.expect("x")
        return cls(length, *_parse_elements(parser))


class RuntimeArrayType(Type):
    name = "spirv.rtarray"
    element: Type
    stride: int = 0

    def print_parameters(self, printer: AttributePrinter) -> str:
        return f"<{_elements_text(self.element, self.stride, printer)}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        return cls(*_parse_elements(parser))


class StructType(Type):
    """Without `offsets`, the layout is left to the driver."""

    name = "spirv.struct"
    members: tuple[Type, ...]
    offsets: tuple[int, ...] = ()
    is_coherent: bool = False

    def print_parameters(self, printer: AttributePrinter) -> str:
        members = [printer.type(member) for member in self.members]
        for position, offset in enumerate(self.offsets):
            members[position] += f" [{offset}{', Coherent' * self.is_coherent}]"
        return f"<({', '.join(members)})>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        offsets: list[int] = []
        is_coherent = False

        def member() -> Type:
            nonlocal is_coherent
            type = parser.type()
            if parser.accept("["):
                offsets.append(parser.int64())
                if parser.accept(","):
                    parser.expect("Coherent")
                    is_coherent = True
                parser.expect("]")
            return type

        parser.expect("<")
        members = parser.listed("(", member, ")")
        if len(offsets) not in (0, len(members)):
            parser.fail("offsets must be given for all members or for none")
        parser.expect(">")
        return cls(tuple(members), tuple(offsets), is_coherent)


class CooperativeMatrixType(Type):
    """A matrix whose elements are spread over the invocations of a scope."""

    name = "spirv.coopmatrix"
    rows: int
    columns: int
    element: Type
    scope: str
    use: str

    def print_parameters(self, printer: AttributePrinter) -> str:
        shape = f"{self.rows}x{self.columns}x{printer.type(self.element)}"
        return f"<{shape}, {self.scope}, {self.use}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        shape = parser.dimensions()
        if len(shape) != 2 or min(shape) < 1:
            parser.fail("expected a number of rows and of columns")
        element = parser.type()
        parser.expect(",")
        scope = parser.keyword(*ENUMS["Scope"])
        parser.expect(",")
        use = parser.keyword(*MATRIX_USES)
        parser.expect(">")
        return cls(shape[0], shape[1], element, scope, use)


def scalar_capability(type: Type, storage_class: str | None = None) -> str | None:
    """What a scalar needs in a storage class, or as a plain value."""
    assert isinstance(type, IntegerType | FloatType), type
    if type is I1:
        return None
    if type is BF16:
        return "BFloat16TypeKHR"
    arithmetic = _FLOAT_CAPABILITIES if isinstance(type, FloatType) else _INTEGER_CAPABILITIES
    return _STORAGE_CAPABILITIES.get((storage_class, type.width)) or arithmetic.get(type.width)


def type_needs(type: Type, storage_class: str | None = None) -> Iterator[Entry]:
    match type:
        case IntegerType() | FloatType():
            # A storage buffer's capabilities also hold when it is reached by its address.
            places = [
                storage_class,
                *["StorageBuffer"] * (storage_class == "PhysicalStorageBuffer"),
            ]
            if any_of := [name for place in places if (name := scalar_capability(type, place))]:
                yield needing(*any_of)
        case PointerType():
            yield ENUMS["StorageClass"][type.storage_class]
            yield from type_needs(type.pointee, type.storage_class)
        case StructType():
            for member in type.members:
                yield from type_needs(member, storage_class)
        case RuntimeArrayType():
            yield INSTRUCTIONS["TypeRuntimeArray"]
            yield from type_needs(type.element, storage_class)
        case CooperativeMatrixType():
            yield INSTRUCTIONS["TypeCooperativeMatrixKHR"]
            yield from type_needs(type.element, storage_class)
        case ArrayType() | VectorType():
            yield from type_needs(type.element, storage_class)
