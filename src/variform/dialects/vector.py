"""One-dimensional vectors of a width that the hardware has."""

import math
from collections.abc import Sequence
from typing import Literal

from variform.dialects import arith
from variform.dialects.arith_flags import FASTMATH, fastmath_flags
from variform.dialects.interfaces import shaped_type
from variform.dialects.memref import IndexedOp
from variform.dialects.mixed import DYNAMIC_ENTRY, Mixed, join_mixed, split_mixed
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.declaration import Codec
from variform.ir.fields import INT64S, Attr, Operand, Operands, Result
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Pure, ReadOnly
from variform.ir.types import I1, INDEX, FloatType, MemRefType, VectorType, bit_width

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


def combiner_of(kind: str, element: Type) -> type[Operation]:
    family = arith.FloatBinaryOp if isinstance(element, FloatType) else arith.IntegerBinaryOp
    return next(op for op, its in KIND_OF.items() if its == kind and issubclass(op, family))


def neutral_value(combiner: type[Operation], element: Type) -> float:
    """What leaves any value as it is, when combined with it."""
    sign = 1 << (bit_width(element) - 1)
    special: dict[str, float] = {
        "mul": 1,
        "maximumf": -math.inf,
        "minimumf": math.inf,
        "maxsi": -sign,
        "minsi": sign - 1,
        "minui": -1,
        "and": -1,
    }
    return special.get(KIND_OF[combiner], -0.0 if isinstance(element, FloatType) else 0)


class CombiningKindAttr(Attribute):
    name = "vector.kind"
    kind: Literal[
        "add", "mul", "maximumf", "minimumf", "maxsi", "minsi", "maxui", "minui", "and", "or", "xor"
    ]


KIND: Codec[str] = Codec(
    "combining kind",
    lambda a: isinstance(a, CombiningKindAttr) and a.kind in KIND_OF.values(),
    CombiningKindAttr,
    lambda a: a.kind,
    kind=CombiningKindAttr,
)
_PLACE = "$buffer `[` $indices `]`"
_POSITION = "mixed($dynamic_position, $static_position)"


def _check_lanes(op: Operation, vector: Value, *lanes: Value) -> None:
    if any(lane.type is not shaped_type(vector).element for lane in lanes):
        op.fail("needs scalars of its vector's element type")


def _check_position(op: "ExtractOp | InsertOp", vector: Value) -> None:
    static, shape = op.static_position, shaped_type(vector).shape
    has_operands = static.count(DYNAMIC_ENTRY) == len(op.dynamic_position)
    if not len(static) == len(shape) == 1 or not has_operands:
        op.fail("needs a vector of one dimension, and one position in it")
    if static[0] != DYNAMIC_ENTRY and not 0 <= static[0] < shape[0]:
        op.fail("expected a position that is within the vector")


def _check_inferred(op: Operation) -> None:
    if (expected := op.infer_types()[0]) is not op.results[0].type:
        op.fail(f"needs a result of type '{expected}'")


class BroadcastOp(Pure):
    """A scalar in every lane."""

    name = "vector.broadcast"
    source = Operand()
    result = Result(VectorType)

    syntax = "$source attr-dict `:` type($source) `to` type($result)"

    def check(self) -> None:
        _check_lanes(self, self.result, self.source)


class StepOp(Pure):
    """Each lane's own number."""

    name = "vector.step"
    result = Result(VectorType)

    syntax = "attr-dict `:` type($result)"

    def check(self) -> None:
        if shaped_type(self.result).element is not INDEX:
            self.fail("needs a result of index elements")


class FromElementsOp(Pure):
    name = "vector.from_elements"
    elements = Operands()
    result = Result(VectorType)

    syntax = "$elements attr-dict `:` type($result)"

    def check(self) -> None:
        _check_lanes(self, self.result, *self.elements)
        if len(self.elements) != shaped_type(self.result).element_count:
            self.fail("needs one operand for each lane")


class ExtractOp(Pure):
    name = "vector.extract"
    source = Operand(VectorType)
    dynamic_position = Operands(INDEX)
    static_position = Attr(INT64S)
    result = Result(element_of="source")

    syntax = f"$source `` {_POSITION} attr-dict `:` type($result) `from` type($source)"

    @staticmethod
    def build(source: Value, lane: Mixed) -> "ExtractOp":
        return ExtractOp(source, *split_mixed([lane]))

    @property
    def lane(self) -> Mixed:
        return join_mixed(self.dynamic_position, self.static_position)[0]

    def check(self) -> None:
        _check_lanes(self, self.source, self.result)
        _check_position(self, self.source)


class InsertOp(Pure):
    name = "vector.insert"
    value = Operand()
    destination = Operand(VectorType)
    dynamic_position = Operands(INDEX)
    static_position = Attr(INT64S)
    result = Result(VectorType, like="destination")

    syntax = f"""
        $value `,` $destination {_POSITION} attr-dict `:` type($value) `into` type($destination)
    """

    @staticmethod
    def build(value: Value, destination: Value, lane: Mixed) -> "InsertOp":
        return InsertOp(value, destination, *split_mixed([lane]))

    @property
    def lane(self) -> Mixed:
        return join_mixed(self.dynamic_position, self.static_position)[0]

    def check(self) -> None:
        _check_lanes(self, self.destination, self.value)
        _check_position(self, self.destination)
        _check_inferred(self)


class ShuffleOp(Pure):
    """Picks lanes from two vectors laid end to end."""

    name = "vector.shuffle"
    first = Operand(VectorType)
    second = Operand(VectorType)
    mask = Attr(INT64S)
    result = Result(VectorType)

    syntax = "$first `,` $second $mask attr-dict `:` type($first) `,` type($second)"

    def infer_types(self) -> Sequence[Type]:
        return (VectorType((len(self.mask),), shaped_type(self.first).element),)

    def check(self) -> None:
        lanes = sum(shaped_type(operand).element_count for operand in self.operands)
        if not self.mask or not all(-1 <= lane < lanes for lane in self.mask):
            self.fail("mask index out of range")
        _check_inferred(self)


class ReductionOp(Pure):
    """Combines the lanes, in any order."""

    name = "vector.reduction"
    kind = Attr(KIND)
    source = Operand(VectorType)
    fastmath = fastmath_flags()
    result = Result(element_of="source")

    syntax = f"""
        stripped($kind) `,` $source {FASTMATH} attr-dict `:` type($source) `into` type($result)
    """

    def check(self) -> None:
        _check_lanes(self, self.source, self.result)


class LoadOp(IndexedOp, ReadOnly):
    name = "vector.load"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    result = Result(VectorType)

    syntax = f"{_PLACE} attr-dict `:` type($buffer) `,` type($result)"

    def check(self) -> None:
        self.check_element(self.result)


class StoreOp(IndexedOp):
    name = "vector.store"
    value = Operand(VectorType)
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)

    syntax = f"$value `,` {_PLACE} attr-dict `:` type($buffer) `,` type($value)"

    def check(self) -> None:
        self.check_element(self.value)


class MaskedOp(IndexedOp):
    """Its last operand holds the lanes to store, or those that a load passes through."""

    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    mask: Operand

    def check(self) -> None:
        self.check_element(lanes := self.operands[-1])
        if self.mask.type is not shaped_type(lanes).with_element(I1):
            self.fail("needs a mask with one i1 for each lane")
        if self.results:
            _check_inferred(self)


class MaskedLoadOp(MaskedOp, ReadOnly):
    """Touches no memory for the lanes that the mask leaves out."""

    name = "vector.maskedload"
    mask = Operand(VectorType)
    pass_through = Operand(VectorType)
    result = Result(VectorType, like="pass_through")

    syntax = f"""
        {_PLACE} `,` $mask `,` $pass_through attr-dict `:`
        type($buffer) `,` type($mask) `,` type($pass_through) `into` type($result)
    """


class MaskedStoreOp(MaskedOp):
    name = "vector.maskedstore"
    mask = Operand(VectorType)
    value = Operand(VectorType)

    syntax = f"""
        {_PLACE} `,` $mask `,` $value attr-dict `:` type($buffer) `,` type($mask) `,` type($value)
    """


class GatherOp(MaskedOp, ReadOnly):
    """Lane i reads `buffer[index + offsets[i]]`."""

    name = "vector.gather"
    offsets = Operand(VectorType)
    mask = Operand(VectorType)
    pass_through = Operand(VectorType)
    result = Result(VectorType, like="pass_through")

    syntax = f"""
        {_PLACE} ` ` `[` $offsets `]` `,` $mask `,` $pass_through attr-dict `:` type($buffer) `,`
        type($offsets) `,` type($mask) `,` type($pass_through) `into` type($result)
    """


class ScatterOp(MaskedOp):
    name = "vector.scatter"
    offsets = Operand(VectorType)
    mask = Operand(VectorType)
    value = Operand(VectorType)

    syntax = f"""
        {_PLACE} ` ` `[` $offsets `]` `,` $mask `,` $value attr-dict `:`
        type($buffer) `,` type($offsets) `,` type($mask) `,` type($value)
    """


VECTOR = Dialect.of_module("vector", globals(), INLINE_ANYWHERE)
