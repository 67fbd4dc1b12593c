"""Devices, their queues, and fences."""

from collections.abc import Sequence

from variform.dialects.arith import FoldsToConstants
from variform.dialects.hal.commands import CommandOp, CreateOp
from variform.dialects.hal.executables import returned_types
from variform.dialects.hal.syntax import (
    ATTRIBUTES,
    BINDINGS,
    NO_FLAGS,
    BindsRanges,
    HasNoFlags,
    group,
    listed,
    subject,
)
from variform.dialects.hal.types import (
    ALLOCATOR,
    FENCE,
    FORMAT_CATEGORY,
    BufferType,
    CommandBufferType,
    DeviceTargetAttr,
    DeviceType,
)
from variform.dialects.util import GlobalOp, NullOp
from variform.ir.attributes import FALSE, TRUE, DenseArrayAttr, IntegerAttr
from variform.ir.core import Operation
from variform.ir.declaration import SEGMENT_SIZES
from variform.ir.fields import (
    STRING,
    Attr,
    Body,
    Operand,
    Operands,
    OptionalAttr,
    Result,
    Results,
    instance_of,
)
from variform.ir.interning import Attribute, Type
from variform.ir.symbols import SymbolCache, SymbolUser, lookup_symbol
from variform.ir.traits import Pure, constant_of
from variform.ir.types import I1, I32, I64, INDEX, IndexType, IntegerType

ANY_QUEUE = -1
FOREVER = -1


class GetOp(Pure):
    name = "hal.devices.get"
    ordinal = Operand(INDEX)
    result = Result(DeviceType)
    syntax = "$ordinal attr-dict `:` type($result)"


class AllocatorOp(Pure):
    name = "hal.device.allocator"
    device = Operand(DeviceType)
    result = Result(ALLOCATOR)
    syntax = f"{subject('device')} `:` type($result) {ATTRIBUTES}"


class QueryOp(Pure, FoldsToConstants, SymbolUser):
    """Whether the device knows a key, and its answer, or else the default."""

    name = "hal.device.query"
    device = Operand(DeviceType)
    category = Attr(STRING)
    key = Attr(STRING)
    default = OptionalAttr(instance_of(IntegerAttr), "default_value")
    known = Result(I1)
    value = Result((IntegerType, IndexType))
    syntax = (
        f"{subject('device')} {group('key', '$category `::` $key')}"
        f" `:` type($known) `,` type($value) (`=` $default^)? {ATTRIBUTES}"
    )

    def infer_types(self) -> Sequence[Type]:
        return I1, self.default.type if self.default else I1

    def check(self) -> None:
        if self.default is not None and self.default.type is not self.value.type:
            self.fail("has a type mismatch between its default and its value")

    def check_references(self, symbols: SymbolCache) -> None:
        assert isinstance(self.device.type, DeviceType)
        if (id := self.device.type.id) and not _target_of(symbols.lookup(self, id)):
            self.fail(f"asks the device @{id}, which no global declares with a target")

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Attribute] | None:
        assert isinstance(self.device.type, DeviceType)
        id = self.device.type.id
        if id is None or (target := _target_of(lookup_symbol(self, id))) is None:
            return None
        if (answer := target.assumptions.get((self.category, self.key))) is not None:
            return TRUE, IntegerAttr(answer.value, self.value.type)
        formats = {executable.format for executable in target.executable_targets}
        if self.category == FORMAT_CATEGORY and formats and self.key not in formats:
            return FALSE, self.default or IntegerAttr(0, self.value.type)
        return None


def _target_of(op: Operation | None) -> DeviceTargetAttr | None:
    target = op.initial_value if isinstance(op, GlobalOp) else None
    return target if isinstance(target, DeviceTargetAttr) else None


class MemoizeOp(Operation):
    """Runs its body once for each set of the values that the body uses from outside."""

    name = "hal.device.memoize"
    device = Operand(DeviceType)
    affinity = Operand(I64)
    body = Body()
    outputs = Results()
    syntax = (
        f"{subject('device')} {group('affinity', '$affinity')} `->` type($outputs)"
        f" {ATTRIBUTES} $body"
    )

    def check(self) -> None:
        if returned_types(self.body) != [result.type for result in self.results]:
            self.fail("needs a body that returns its results' types")


class SubmitOp(HasNoFlags):
    """Runs commands once `wait` is reached, and reaches `signal` when they are done."""

    device = Operand(DeviceType)
    affinity = Operand(I64)
    wait = Operand(FENCE)
    signal = Operand(FENCE)
    commands = Operand(CommandBufferType)

    def check(self) -> None:
        if self.wait is self.signal and not isinstance(self.wait.producer, NullOp):
            self.fail("waits for and signals the same fence")


_SUBMISSION = " ".join(
    [subject("device"), *(group(w, f"${w}") for w in ("affinity", "wait", "signal", "commands"))]
)


class ExecuteOp(SubmitOp):
    name = "hal.device.queue.execute"
    syntax = f"{_SUBMISSION} {NO_FLAGS} {ATTRIBUTES}"


class ExecuteIndirectOp(BindsRanges, SubmitOp, SymbolUser):
    """Brings the table of buffers for the commands' slots."""

    name = "hal.device.queue.execute.indirect"
    buffers = Operands(BufferType)
    offsets = Operands(INDEX)
    lengths = Operands(INDEX)
    syntax = f"{_SUBMISSION} {BINDINGS} {NO_FLAGS} {ATTRIBUTES}"

    def drop_implied_parts(self) -> None:
        """IREE states no sizes for the table's columns, which are equally long."""
        super().drop_implied_parts()
        fixed = len(SubmitOp.declaration.by_kind["operand"])
        sizes = (1,) * fixed + ((len(self.operands) - fixed) // 3,) * 3
        self.attributes.setdefault(SEGMENT_SIZES, DenseArrayAttr(I32, sizes))

    def check_references(self, symbols: SymbolCache) -> None:
        for command in self._recorded():
            for access in command.accesses(symbols):
                if isinstance(slot := constant_of(access.buffer), IntegerAttr):
                    if not 0 <= slot.value < len(self.buffers):
                        self.fail(f"brings no buffer for slot {slot.value}")
                    command.check_access(access, self.buffers[slot.value])

    def _recorded(self) -> list[CommandOp]:
        value = self.commands
        if isinstance(value.producer, MemoizeOp):
            value = value.producer.body.terminator.operands[value.index]
        return value.producer.commands() if isinstance(value.producer, CreateOp) else []


class FenceCreateOp(HasNoFlags):
    name = "hal.fence.create"
    device = Operand(DeviceType)
    result = Result(FENCE)
    syntax = f"{group('device', 'typed($device)')} {NO_FLAGS} `:` type($result) {ATTRIBUTES}"


class FenceJoinOp(Pure, HasNoFlags):
    name = "hal.fence.join"
    fences = Operands(FENCE)
    result = Result(FENCE)
    syntax = f"{listed('at', 'fences')} {NO_FLAGS} `->` type($result) {ATTRIBUTES}"


class FenceAwaitOp(HasNoFlags):
    """Gives 0 once all the fences are reached."""

    name = "hal.fence.await"
    timeout = Operand(I32)
    fences = Operands(FENCE)
    status = Result(I32)
    syntax = (
        f"{listed('until', 'fences')} {group('timeout_millis', '$timeout')} {NO_FLAGS}"
        f" `:` type($status) {ATTRIBUTES}"
    )
