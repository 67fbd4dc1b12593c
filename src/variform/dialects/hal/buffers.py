"""Allocators, buffers and buffer views."""

from collections.abc import Sequence

from variform.dialects.hal.flags import MemoryType, Usage, flag_set, parse_words, to_words
from variform.dialects.hal.syntax import ATTRIBUTES, group, listed, subject
from variform.dialects.hal.types import ALLOCATOR, BUFFER, BUFFER_VIEW, BufferType
from variform.ir.attributes import ElementsAttr, IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.fields import INDEX_INT, STRING, Attr, Operand, Operands, Result, instance_of
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.traits import Pure, ReadOnly, constant_of
from variform.ir.types import I32, I64, INDEX

# As a length: up to the buffer's end.
WHOLE_BUFFER = -1


def check_writable(op: Operation, buffer: Value) -> None:
    if isinstance(buffer.type, BufferType) and buffer.type.is_read_only:
        op.fail(f"writes to a read-only buffer, of type {buffer.type}")


class MemoryTypeOp(Pure):
    name = "hal.memory_type"
    flags = Attr(flag_set(MemoryType), "type")
    result = Result(I32)
    syntax = "`<` custom<flags>($flags) `>` `:` type($result)"

    def print_flags(self, printer: Printer) -> str:
        return printer.string(to_words(self.flags))

    @classmethod
    def parse_flags(cls, parser: Parser) -> MemoryType:
        return parse_words(MemoryType, parser)


class UsageOp(Pure):
    name = "hal.buffer_usage"
    flags = Attr(flag_set(Usage), "usage")
    result = Result(I32)
    syntax = MemoryTypeOp.syntax

    def print_flags(self, printer: Printer) -> str:
        words = to_words(self.flags).replace("Dispatch", "DispatchStorage")
        return printer.string(words.replace("Constant", "SharingImmutable"))

    @classmethod
    def parse_flags(cls, parser: Parser) -> Usage:
        return parse_words(Usage, parser)


class ElementTypeOp(Pure):
    name = "hal.element_type"
    element = Attr(instance_of(Type), "type")
    result = Result(I32)
    syntax = "`<` $element `>` `:` type($result)"


class EncodingOp(Pure):
    name = "hal.encoding_type"
    result = Result(I32)
    syntax = "`<` `dense_row_major` `>` `:` type($result)"


class MakesBuffer(Operation):
    result = Result(BufferType)

    def infer_types(self) -> Sequence[Type]:
        return (BUFFER,)


class AllocateOp(MakesBuffer, ReadOnly):
    name = "hal.allocator.allocate"
    allocator = Operand(ALLOCATOR)
    affinity = Operand(I64)
    memory_type = Operand(I32)
    usage = Operand(I32)
    size = Operand(INDEX)
    syntax = (
        f"{subject('allocator')} {group('affinity', '$affinity')} {group('type', '$memory_type')}"
        f" {group('usage', '$usage')} `:` type($result) `` `{{` `` $size `` `}}` {ATTRIBUTES}"
    )


class DeallocateOp(Operation):
    """Lets a later call reuse a transient buffer. Other buffers last while they are referred to."""

    name = "hal.allocator.deallocate"
    allocator = Operand(ALLOCATOR)
    buffer = Operand(BufferType)
    syntax = f"{subject('allocator')} {group('buffer', 'typed($buffer)')} {ATTRIBUTES}"


class ConstantOp(MakesBuffer, Pure):
    """Weights. The buffer is made once, at load."""

    name = "hal.allocator.constant"
    allocator = Operand(ALLOCATOR)
    value = Attr(instance_of(ElementsAttr))
    syntax = f"{subject('allocator')} {group('value', '$value')} `:` type($result) {ATTRIBUTES}"


class SubspanOp(MakesBuffer, Pure):
    name = "hal.buffer.subspan"
    buffer = Operand(BufferType)
    offset = Operand(INDEX)
    length = Operand(INDEX)
    syntax = f"{subject('buffer')} `[` $offset `,` $length `]` `:` type($result) {ATTRIBUTES}"

    def check(self) -> None:
        if self.buffer.type not in (BUFFER, self.result.type):
            self.fail("must have the type of the buffer that it is a part of")


class HostAccessOp(Operation):
    buffer: Operand

    def check(self) -> None:
        assert isinstance(self.buffer.type, BufferType)
        if not self.buffer.type.may_be_mapped:
            self.fail(f"needs a host-visible, mappable buffer, but has {self.buffer.type}")


class LoadOp(HostAccessOp, ReadOnly):
    name = "hal.buffer.load"
    buffer = Operand(BufferType)
    offset = Operand(INDEX)
    result = Result()
    syntax = f"{subject('buffer')} `[` $offset `]` `:` type($result) {ATTRIBUTES}"


class StoreOp(HostAccessOp):
    name = "hal.buffer.store"
    value = Operand()
    buffer = Operand(BufferType)
    offset = Operand(INDEX)
    syntax = f"{subject('buffer')} `[` $offset `]` {group('value', 'typed($value)')} {ATTRIBUTES}"

    def check(self) -> None:
        check_writable(self, self.buffer)


class ViewCreateOp(Pure):
    name = "hal.buffer_view.create"
    buffer = Operand(BufferType)
    offset = Operand(INDEX)
    length = Operand(INDEX)
    element = Operand(I32)
    encoding = Operand(I32)
    shape = Operands(INDEX)
    result = Result(BUFFER_VIEW)
    syntax = (
        f"{group('buffer', 'typed($buffer)')} `[` $offset `,` $length `]`"
        f" {listed('shape', 'shape')} {group('type', '$element')} {group('encoding', '$encoding')}"
        f" `:` type($result) {ATTRIBUTES}"
    )


class ViewAssertOp(Operation):
    """Fails the call unless a view has this element type and shape. `message` is its name."""

    name = "hal.buffer_view.assert"
    view = Operand(BUFFER_VIEW)
    message = Attr(STRING)
    element = Operand(I32)
    encoding = Operand(I32)
    shape = Operands(INDEX)
    syntax = (
        f"{subject('view')} {group('message', '$message')} {listed('shape', 'shape')}"
        f" {group('type', '$element')} {group('encoding', '$encoding')} {ATTRIBUTES}"
    )


class ViewEntropyOp(ReadOnly):
    """A read-only view of two random `i32`s, fresh each time that it runs."""

    name = "hal.buffer_view.entropy"
    result = Result(BUFFER_VIEW)
    syntax = f"`:` type($result) {ATTRIBUTES}"


class ViewBufferOp(MakesBuffer, Pure):
    name = "hal.buffer_view.buffer"
    view = Operand(BUFFER_VIEW)
    syntax = f"{subject('view')} `:` type($result) {ATTRIBUTES}"

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value] | None:
        create = self.view.producer
        if not isinstance(create, ViewCreateOp) or create.buffer.type is not self.result.type:
            return None
        return (create.buffer,) if constant_of(create.offset) is IntegerAttr(0, INDEX) else None


class ViewDimOp(Pure):
    name = "hal.buffer_view.dim"
    view = Operand(BUFFER_VIEW)
    axis = Attr(INDEX_INT, "index")
    result = Result(INDEX)
    syntax = f"{subject('view')} `[` $axis `]` `:` type($result) {ATTRIBUTES}"

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value] | None:
        create = self.view.producer
        known = isinstance(create, ViewCreateOp) and create.shape[self.axis : self.axis + 1]
        return known or None
