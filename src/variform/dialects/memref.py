"""Buffers. After bufferization each is flat: one dimension, and one index to an element."""

from variform.dialects.interfaces import shaped_type
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.fields import BOOL, INT32, INT64, Attr, Operand, Operands, OptionalAttr, Result
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.traits import ReadOnly
from variform.ir.types import DYNAMIC, INDEX, MemRefType, element_type


class IndexedOp(Operation):
    """Reaches a place in a buffer. Subclasses declare the fields."""

    buffer: Operand
    indices: Operands

    def check(self) -> None:
        if len(self.indices) != (rank := shaped_type(self.buffer).rank):
            self.fail(f"requires {rank} indices")

    def check_element(self, value: Value) -> None:
        if element_type(value.type) is not shaped_type(self.buffer).element:
            self.fail("needs a value of its buffer's element type")


class AllocaOp(ReadOnly):
    """Scratch memory, private to whatever runs the op."""

    name = "memref.alloca"
    sizes = Operands(INDEX)
    symbols = Operands(INDEX)
    alignment = OptionalAttr(INT64)
    result = Result(MemRefType)

    syntax = "`(` $sizes `)` (`[` $symbols^ `]`)? attr-dict `:` type($result)"

    def check(self) -> None:
        if len(self.sizes) != shaped_type(self.result).shape.count(DYNAMIC):
            self.fail("dimension operand count does not equal memref dynamic dimension count")


class LoadOp(IndexedOp, ReadOnly):
    name = "memref.load"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    result = Result(element_of="buffer")

    syntax = "$buffer `[` $indices `]` attr-dict `:` type($buffer)"

    def check(self) -> None:
        self.check_element(self.result)


class StoreOp(IndexedOp):
    name = "memref.store"
    value = Operand()
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)

    syntax = "$value `,` $buffer `[` $indices `]` attr-dict `:` type($buffer)"

    def check(self) -> None:
        self.check_element(self.value)


class PrefetchOp(IndexedOp):
    """A hint, which may point past the buffer's end. `locality` runs from 0 to 3, the nearest."""

    name = "memref.prefetch"
    buffer = Operand(MemRefType)
    indices = Operands(INDEX)
    is_write = Attr(BOOL, "isWrite")
    locality = Attr(INT32, "localityHint")
    is_data = Attr(BOOL, "isDataCache")

    syntax = """
        $buffer `[` $indices `]` `,` custom<hints>($is_write, $locality, $is_data)
        attr-dict `:` type($buffer)
    """

    def print_hints(self, printer: Printer) -> str:
        access, cache = "write" if self.is_write else "read", "data" if self.is_data else "instr"
        return f"{access}, locality<{self.locality}>, {cache}"

    @classmethod
    def parse_hints(cls, parser: Parser) -> tuple[bool, int, bool]:
        is_write = parser.keyword("read", "write") == "write"
        for token in (",", "locality", "<"):
            parser.expect(token)
        locality = parser.int64()
        for token in (">", ","):
            parser.expect(token)
        return is_write, locality, parser.keyword("data", "instr") == "data"


MEMREF = Dialect.of_module("memref", globals(), INLINE_ANYWHERE)
