"""Command buffers, and the commands that are recorded into them."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from variform.dialects.hal.buffers import check_writable
from variform.dialects.hal.executables import ExportOp, LookupFunctionOp, find_export
from variform.dialects.hal.flags import Category, Mode, Stage, Usage, flag_set, flag_syntax
from variform.dialects.hal.syntax import (
    ATTRIBUTES,
    BINDINGS,
    NO_FLAGS,
    BindsRanges,
    HasNoFlags,
    group,
    subject,
)
from variform.dialects.hal.types import EXECUTABLE, BufferType, CommandBufferType, DeviceType
from variform.ir.attributes import DenseArrayAttr
from variform.ir.core import Operation, Region, Value
from variform.ir.declaration import SEGMENT_SIZES
from variform.ir.fields import (
    STRING,
    Attr,
    Operand,
    Operands,
    OptionalAttr,
    OptionalOperand,
    Result,
    array_of,
)
from variform.ir.interning import Attribute, Type
from variform.ir.symbols import SymbolCache, SymbolUser
from variform.ir.types import I8, I16, I32, I64, INDEX

# An index in place of a buffer is a slot in the table that the submission brings.
_BUFFER_OR_SLOT = (BufferType, INDEX)
_SUBJECT = subject("command_buffer")


class BufferUse(NamedTuple):
    buffer: Value
    offset: Value
    length: Value
    writes: bool


class CreateOp(Operation):
    name = "hal.command_buffer.create"
    device = Operand(DeviceType)
    mode = Attr(flag_set(Mode), "modes")
    categories = Attr(flag_set(Category), "command_categories")
    affinity = Operand(I64)
    binding_capacity = OptionalOperand(INDEX)
    result = Result(CommandBufferType)
    syntax = (
        f"{group('device', 'typed($device)')} {group('mode', 'custom<mode>($mode)')}"
        f" {group('categories', 'custom<categories>($categories)')}"
        f" {group('affinity', '$affinity')} (`bindings` `(` $binding_capacity^ `)`)?"
        f" `:` type($result) {ATTRIBUTES}"
    )
    print_mode, parse_mode = flag_syntax("mode", Mode)
    print_categories, parse_categories = flag_syntax("categories", Category)

    def infer_types(self) -> Sequence[Type]:
        return (CommandBufferType(self.mode, self.categories),)

    def check(self) -> None:
        if self.result.type not in (CommandBufferType(), *self.infer_types()):
            self.fail("has a result type that disagrees with its mode and categories")

    def commands(self) -> list["CommandOp"]:
        """Those in this op's block, in order."""
        remaining = {op for op in self.result.users if op.block is self.block}
        found, op = [], self.next
        while op is not None and remaining:
            if op in remaining and isinstance(op, CommandOp):
                found.append(op)
            remaining.discard(op)
            op = op.next
        return found

    def finalize(self) -> "FinalizeOp":
        for op in self.result.users:
            if isinstance(op, FinalizeOp) and op.block is self.block:
                return op
        self.fail("is not finalized in its block")


class FinalizeOp(Operation):
    name = "hal.command_buffer.finalize"
    command_buffer = Operand(CommandBufferType)
    syntax = f"{_SUBJECT} {ATTRIBUTES}"


class CommandOp(SymbolUser, HasNoFlags):
    command_buffer = Operand(CommandBufferType)

    category: ClassVar[Category] = Category(0)

    def accesses(self, symbols: SymbolCache | None = None) -> list[BufferUse]:
        return []

    def rebind(self, places: Sequence[tuple[Value, Value]]) -> None:
        """Gives each access a new buffer and offset."""

    def check(self) -> None:
        type, create = self.command_buffer.type, self.command_buffer.producer
        assert isinstance(type, CommandBufferType)
        allowed = create.categories if isinstance(create, CreateOp) else type.categories
        if allowed is not None and self.category not in allowed:
            self.fail(f"is a {self.category.name} command, outside its command buffer's categories")

    def check_references(self, symbols: SymbolCache) -> None:
        for access in self.accesses(symbols):
            self.check_access(access, access.buffer)

    def check_access(self, access: BufferUse, buffer: Value) -> None:
        """`buffer` is the access's own, or the one in its slot."""
        if access.writes:
            check_writable(self, buffer)
        needed = Usage.Dispatch if self.category is Category.Dispatch else Usage.Transfer
        type = buffer.type
        if isinstance(type, BufferType) and type.usage is not None and needed not in type.usage:
            self.fail(f"needs a buffer with {needed.name} usage, but has {type}")


class BarrierOp(CommandOp):
    name = "hal.command_buffer.execution_barrier"
    source = Attr(flag_set(Stage), "source_stage_mask")
    target = Attr(flag_set(Stage), "target_stage_mask")
    syntax = (
        f"{_SUBJECT} {group('source', 'custom<source>($source)')}"
        f" {group('target', 'custom<target>($target)')} {NO_FLAGS} {ATTRIBUTES}"
    )
    print_source, parse_source = flag_syntax("source", Stage)
    print_target, parse_target = flag_syntax("target", Stage)


class FillOp(CommandOp):
    name, category = "hal.command_buffer.fill_buffer", Category.Transfer
    target = Operand(_BUFFER_OR_SLOT)
    offset = Operand(INDEX)
    length = Operand(INDEX)
    pattern = Operand((I8, I16, I32))
    syntax = (
        f"{_SUBJECT} {group('target', 'typed($target)')} `[` $offset `,` $length `]`"
        f" {group('pattern', 'typed($pattern)')} {NO_FLAGS} {ATTRIBUTES}"
    )

    def accesses(self, symbols: SymbolCache | None = None) -> list[BufferUse]:
        return [BufferUse(self.target, self.offset, self.length, writes=True)]

    def rebind(self, places: Sequence[tuple[Value, Value]]) -> None:
        ((self.target, self.offset),) = places


class CopyOp(CommandOp):
    name, category = "hal.command_buffer.copy_buffer", Category.Transfer
    source = Operand(_BUFFER_OR_SLOT)
    source_offset = Operand(INDEX)
    target = Operand(_BUFFER_OR_SLOT)
    target_offset = Operand(INDEX)
    length = Operand(INDEX)
    syntax = (
        f"{_SUBJECT} {group('source', 'typed($source)')} `[` $source_offset `]`"
        f" {group('target', 'typed($target)')} `[` $target_offset `]`"
        f" {group('length', '$length')} {NO_FLAGS} {ATTRIBUTES}"
    )

    def accesses(self, symbols: SymbolCache | None = None) -> list[BufferUse]:
        return [
            BufferUse(self.source, self.source_offset, self.length, writes=False),
            BufferUse(self.target, self.target_offset, self.length, writes=True),
        ]

    def rebind(self, places: Sequence[tuple[Value, Value]]) -> None:
        (self.source, self.source_offset), (self.target, self.target_offset) = places


class DispatchOp(BindsRanges, CommandOp):
    """`messages[code - 1]` explains the failure of the kernel's guard with that code."""

    name, category = "hal.command_buffer.dispatch", Category.Dispatch
    executable = Operand(EXECUTABLE)
    function = Operand(I64)
    workgroups = Operands(INDEX)
    constants = Operands(I32)
    buffers = Operands(_BUFFER_OR_SLOT)
    offsets = Operands(INDEX)
    lengths = Operands(INDEX)
    messages = OptionalAttr(array_of(STRING))
    discardable_keys = ("messages",)
    syntax = (
        f"{_SUBJECT} {group('target', 'typed($executable)')} `[` $function `]`"
        " `workgroups` `(` `[` $workgroups `]` `)` (`constants` `(` `[` $constants^ `]` `)`)?"
        f" {BINDINGS} {NO_FLAGS} {ATTRIBUTES}"
    )

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        """For IREE, each workgroup count is a segment of its own."""
        implied, sizes = super().implied_parts()[0], self.attributes.get(SEGMENT_SIZES)
        if isinstance(sizes, DenseArrayAttr) and sizes.values[:4] == (1, 1, 1, 3):
            implied[SEGMENT_SIZES] = DenseArrayAttr(I32, (1,) * 6 + sizes.values[4:])
        return implied, []

    def drop_implied_parts(self) -> None:
        super().drop_implied_parts()
        sizes = self.attributes.get(SEGMENT_SIZES)
        if isinstance(sizes, DenseArrayAttr) and sizes.values[:-4] == (1,) * 6:
            self.attributes[SEGMENT_SIZES] = DenseArrayAttr(I32, (1, 1, 1, 3, *sizes.values[6:]))

    def export(self, symbols: SymbolCache | None = None) -> ExportOp | None:
        lookup = self.function.producer
        if not isinstance(lookup, LookupFunctionOp):
            return None
        return find_export(lookup, lookup.function, symbols)

    def accesses(self, symbols: SymbolCache | None = None) -> list[BufferUse]:
        """With no export in sight, every buffer that may be written is taken to be."""
        if export := self.export(symbols):
            writes = [not binding.read_only for binding in export.layout.bindings]
        else:
            writes = [not getattr(buffer.type, "is_read_only", False) for buffer in self.buffers]
        return list(map(BufferUse, self.buffers, self.offsets, self.lengths, writes))

    def rebind(self, places: Sequence[tuple[Value, Value]]) -> None:
        self.buffers = [buffer for buffer, _ in places]
        self.offsets = [offset for _, offset in places]

    def check(self) -> None:
        if len(self.workgroups) != 3:
            self.fail("needs three workgroup counts")

    def check_references(self, symbols: SymbolCache) -> None:
        if export := self.export(symbols):
            wanted = export.layout.constants, len(export.layout.bindings)
            if wanted != (len(self.constants), len(self.buffers)):
                self.fail("needs {} constants and {} bindings for its export".format(*wanted))
        super().check_references(symbols)
