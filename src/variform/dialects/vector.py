"""One-dimensional vectors of a width that the hardware has."""

from collections.abc import Sequence

from variform.dialects import arith
from variform.dialects.interfaces import shaped_type
from variform.dialects.mixed import Mixed, join_mixed, split_mixed
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.fields import INT64S, Attr, Codec, Operand, Operands, Result
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Pure, ReadOnly
from variform.ir.types import INDEX, MemRefType, VectorType

# The ops that a reduction may regroup, and MLIR's name for each.
KIND_OF: dict[type[Operation], str] = {
    arith.AddFOp: "add",
    arith.AddIOp: "add",
    arith.MulFOp: "mul",
    arith.MulIOp: "mul",
    arith.MaximumFOp: "maximumf",
    arith.MinimumFOp: "minimumf",
    arith.MaxSIOp: "maxsi",
    arith.MinSIOp: "minsi",
    arith.MaxUIOp: "maxui",
    arith.MinUIOp: "minui",
    arith.AndIOp: "and",
    arith.OrIOp: "or",
    arith.XOrIOp: "xor",
}


class CombiningKindAttr(Attribute):
    name = "vector.kind"
    kind: str


KIND: Codec[str] = Codec(
    "combining kind",
    lambda a: isinstance(a, CombiningKindAttr) and a.kind in KIND_OF.values(),
    CombiningKindAttr,
    lambda a: a.kind,
)


class BroadcastOp(Pure):
    """A scalar in every lane."""

    name = "vector.broadcast"
    source = Operand()
    result = Result(VectorType)


class StepOp(Pure):
    """Each lane's own number."""

    name = "vector.step"
    result = Result(VectorType)


class FromElementsOp(Pure):
    name = "vector.from_elements"
    elements = Operands()
    result = Result(VectorType)


class ExtractOp(Pure):
    name = "vector.extract"
    source = Operand(VectorType)
    dynamic_position = Operands(INDEX)
    static_position = Attr(INT64S)
    result = Result()

    @staticmethod
    def build(source: Value, lane: Mixed) -> "ExtractOp":
        return ExtractOp(source, *split_mixed([lane]))

    def infer_types(self) -> Sequence[Type]:
        return (shaped_type(self.source).element,)

    @property
    def lane(self) -> Mixed:
        return join_mixed(self.dynamic_position, self.static_position)[0]


class InsertOp(Pure):
    name = "vector.insert"
    value = Operand()
    destination = Operand(VectorType)
    dynamic_position = Operands(INDEX)
    static_position = Attr(INT64S)
    result = Result(VectorType)

    @staticmethod
    def build(value: Value, destination: Value, lane: Mixed) -> "InsertOp":
        return InsertOp(value, destination, *split_mixed([lane]))

    def infer_types(self) -> Sequence[Type]:
        return (self.destination.type,)

    @property
    def lane(self) -> Mixed:
        return join_mixed(self.dynamic_position, self.static_position)[0]


class ShuffleOp(Pure):
    """Picks lanes from two vectors laid end to end."""

    name = "vector.shuffle"
    first = Operand(VectorType)
    second = Operand(VectorType)
    mask = Attr(INT64S)
    result = Result(VectorType)

    def infer_types(self) -> Sequence[Type]:
        return (VectorType((len(self.mask),), shaped_type(self.first).element),)


class ReductionOp(Pure):
    """Combines the lanes, in any order."""

    name = "vector.reduction"
    kind = Attr(KIND)
    source = Operand(VectorType)
    result = Result()

    def infer_types(self) -> Sequence[Type]:
        return (shaped_type(self.source).element,)


class LoadOp(ReadOnly):
    name = "vector.load"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    result = Result(VectorType)


class StoreOp(Operation):
    name = "vector.store"
    value = Operand(VectorType)
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)


class MaskedLoadOp(ReadOnly):
    """Touches no memory for the lanes that the mask leaves out."""

    name = "vector.maskedload"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    mask = Operand(VectorType)
    pass_through = Operand(VectorType)
    result = Result(VectorType)

    def infer_types(self) -> Sequence[Type]:
        return (self.pass_through.type,)


class MaskedStoreOp(Operation):
    name = "vector.maskedstore"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    mask = Operand(VectorType)
    value = Operand(VectorType)


class GatherOp(ReadOnly):
    """Lane i reads `buffer[index + offsets[i]]`."""

    name = "vector.gather"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    offsets = Operand(VectorType)
    mask = Operand(VectorType)
    pass_through = Operand(VectorType)
    result = Result(VectorType)

    def infer_types(self) -> Sequence[Type]:
        return (self.pass_through.type,)


class ScatterOp(Operation):
    name = "vector.scatter"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    offsets = Operand(VectorType)
    mask = Operand(VectorType)
    value = Operand(VectorType)


VECTOR = Dialect.of_module("vector", globals())
