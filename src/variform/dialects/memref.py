"""Buffers. After bufferization each is flat: one dimension, and one index to an element."""

from collections.abc import Sequence

from variform.dialects.interfaces import shaped_type
from variform.ir.context import Dialect
from variform.ir.core import Operation
from variform.ir.fields import BOOL, INT32, Attr, Operand, Operands, Result
from variform.ir.interning import Type
from variform.ir.traits import ReadOnly
from variform.ir.types import INDEX, MemRefType


class AllocaOp(ReadOnly):
    """Scratch memory, private to whatever runs the op."""

    name = "memref.alloca"
    sizes = Operands(INDEX)
    symbols = Operands(INDEX)
    result = Result(MemRefType)


class LoadOp(ReadOnly):
    name = "memref.load"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    result = Result()

    def infer_types(self) -> Sequence[Type]:
        return (shaped_type(self.buffer).element,)


class StoreOp(Operation):
    name = "memref.store"
    value = Operand()
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)


class PrefetchOp(Operation):
    """A hint, which may point past the buffer's end. `locality` runs from 0 to 3, the nearest."""

    name = "memref.prefetch"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    is_write = Attr(BOOL, "isWrite")
    locality = Attr(INT32, "localityHint")
    is_data = Attr(BOOL, "isDataCache")


MEMREF = Dialect.of_module("memref", globals())
