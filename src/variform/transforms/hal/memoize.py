"""Recording each command buffer once per set of sizes, and not at every call."""

from variform.dialects import arith, cf, util
from variform.dialects.hal import buffers, commands, devices, executables
from variform.dialects.hal.flags import Mode
from variform.dialects.hal.types import CommandBufferType
from variform.dialects.sizes import SizeEmitter
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import FloatType, IntegerType

_RECORDING_OPS = (
    commands.CreateOp,
    commands.CommandOp,
    commands.FinalizeOp,
    executables.CalculateWorkgroupsOp,
    arith.Elementwise,
    cf.AssertOp,
)


class MemoizeCommandBuffers(Pass):
    """Give commands binding slots in place of buffers, and move them into `hal.device.memoize`.

    The size arithmetic and the checks between a command buffer's creation and its end go along.
    """

    name = "hal-memoize-command-buffers"

    def run(self, root: Operation) -> None:
        for create in root.find_all(commands.CreateOp):
            submissions = [op for op in create.result.users if isinstance(op, devices.ExecuteOp)]
            if len(submissions) == 1 and _can_separate(create):
                _use_slots(create, submissions[0])
                _outline(create)


def _span(create: commands.CreateOp) -> list[Operation]:
    ops: list[Operation] = [create]
    while not (isinstance(ops[-1], commands.FinalizeOp) and create.result in ops[-1].operands):
        assert ops[-1].next is not None
        ops.append(ops[-1].next)
    return ops


def _split(ops: list[Operation]) -> tuple[list[Operation], list[Operation]]:
    """The ops that make the recording, and those that need its sizes. The rest go before it."""
    inside: list[Operation] = []
    after: list[Operation] = []
    late: set[Value] = set()
    for op in ops:
        if isinstance(op, _RECORDING_OPS):
            inside.append(op)
        elif isinstance(op, buffers.AllocateOp) or late.intersection(op.operands):
            after.append(op)
        else:
            continue
        late.update(op.results)
    return inside, after


def _can_separate(create: commands.CreateOp) -> bool:
    ops = _span(create)
    inside, after = _split(ops)
    late = {result for op in after for result in op.results}
    for op in inside:
        bound = {a.buffer for a in op.accesses()} if isinstance(op, commands.CommandOp) else set()
        if late.intersection(op.operands) - bound:
            return False
    return not any(op.regions or isinstance(op, buffers.HostAccessOp) for op in ops)


def _is_known_at_load(buffer: Value) -> bool:
    if isinstance(buffer.producer, buffers.ViewBufferOp):
        return isinstance(buffer.producer.view.producer, util.GlobalLoadOp)
    return isinstance(buffer.producer, buffers.ConstantOp)


def _use_slots(create: commands.CreateOp, submission: devices.ExecuteOp) -> None:
    numbers = SizeEmitter(Builder.before(create))
    slots: dict[Value, Value] = {}

    def slot(buffer: Value) -> Value:
        if _is_known_at_load(buffer):
            return buffer
        return slots.setdefault(buffer, numbers.value(len(slots)))

    for command in create.commands():
        command.rebind([(slot(access.buffer), access.offset) for access in command.accesses()])
    create.binding_capacity = numbers.value(len(slots))
    create.mode = Mode(0)
    create.result.type = CommandBufferType(Mode(0), create.categories)
    starts, wholes = ([numbers.value(number)] * len(slots) for number in (0, buffers.WHOLE_BUFFER))
    indirect = devices.ExecuteIndirectOp(*submission.operands, list(slots), starts, wholes)
    Builder.before(submission).insert(indirect)
    submission.erase()


def _outline(create: commands.CreateOp) -> None:
    ops = _span(create)
    following = ops[-1].next
    assert following is not None
    inside, after = _split(ops)
    members = set(inside)
    escaping = [
        result for op in inside for result in op.results if not members.issuperset(result.users)
    ]
    body = Block()
    body.extend(inside)
    types = [value.type for value in escaping]
    memoize = devices.MemoizeOp(create.device, create.affinity, body, type=types)
    Builder.before(following).insert(memoize)
    for old, new in zip(escaping, memoize.results, strict=True):
        old.replace_uses(new, where=lambda user: user not in members)
    Builder(body, create.location).insert(executables.ReturnOp(escaping))
    for op in after:
        op.move_before(following)
    _pass_floats_as_bits(memoize)


def _pass_floats_as_bits(memoize: devices.MemoizeOp) -> None:
    """Results are looked up by equality, which would take -0.0 for 0.0."""
    for value in memoize.captured_values():
        if isinstance(value.type, FloatType) and constant_of(value) is None:
            integer = IntegerType(value.type.width)
            bits = Builder.before(memoize).emit(arith.BitcastOp(value, type=integer))
            start = Builder(memoize.body, memoize.location, memoize.body.first)
            value.replace_uses(start.emit(arith.BitcastOp(bits, type=value.type)), memoize.contains)
