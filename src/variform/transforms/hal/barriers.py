"""Barriers, placed only where two commands' accesses make a hazard."""

from variform.dialects.hal import buffers, commands
from variform.dialects.hal.commands import BufferUse
from variform.dialects.hal.flags import Stage
from variform.dialects.sizes import size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass

# On a command that only has work if the one before it, with the same accesses, has none.
INSTEAD = "hal.instead"


class PlaceBarriers(Pass):
    """Put a barrier before each command that conflicts with one since the last barrier.

    Buffers of different origins are taken not to overlap.
    """

    name = "hal-place-barriers"

    def run(self, root: Operation) -> None:
        for create in root.find_all(commands.CreateOp):
            place_barriers(create)


def place_barriers(create: commands.CreateOp) -> None:
    pending: dict[Value, list[BufferUse]] = {}
    stages = Stage(0)
    for command in create.commands():
        if command.attributes.pop(INSTEAD, None):
            continue
        accesses = command.accesses()
        hazard = any(_conflict(a, b) for a in accesses for b in pending.get(_origin(a.buffer), ()))
        if hazard:
            barrier = commands.BarrierOp(create.result, stages, Stage.Dispatch | Stage.Transfer)
            Builder.before(command).insert(barrier)
        if hazard or isinstance(command, commands.BarrierOp):
            pending, stages = {}, Stage(0)
        for access in accesses:
            pending.setdefault(_origin(access.buffer), []).append(access)
            is_dispatch = isinstance(command, commands.DispatchOp)
            stages |= Stage.Dispatch if is_dispatch else Stage.Transfer


def _origin(buffer: Value) -> Value:
    while isinstance(
        buffer.producer, buffers.SubspanOp | buffers.ViewBufferOp | buffers.ViewCreateOp
    ):
        buffer = buffer.producer.operands[0]
    return buffer


def _conflict(first: BufferUse, second: BufferUse) -> bool:
    if not (first.writes or second.writes):
        return False
    if first.buffer is not second.buffer:
        return True
    return not (_ends_before(first, second) or _ends_before(second, first))


def _ends_before(first: BufferUse, second: BufferUse) -> bool:
    length = size_of(first.length)
    gap = size_of(second.offset) - size_of(first.offset) - length
    return length != buffers.WHOLE_BUFFER and isinstance(gap, int) and gap >= 0
