"""Segments: runs of device work between the points where the host has to look or decide."""

from dataclasses import dataclass, field

from variform.dialects import arith, flow, tensor, util
from variform.dialects.hal import commands, devices, executables
from variform.dialects.hal.flags import Category, Mode
from variform.dialects.hal.types import EXECUTABLE, FENCE, DeviceType
from variform.ir.attributes import ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.traits import Terminator
from variform.ir.types import I32, I64, byte_width
from variform.transforms.hal.executables import DEVICE_NAME, EXECUTABLE_NAME
from variform.transforms.hal.ownership import content_users

# A splat of this many bytes is filled in by the device, and not stored.
_LARGE_SPLAT = 1 << 20


@dataclass(frozen=True)
class Handles:
    """What a function gets hold of once, at its top."""

    device: Value
    allocator: Value
    executable: Value
    any_queue: Value

    @staticmethod
    def emit(builder: Builder) -> "Handles":
        device = builder.emit(util.GlobalLoadOp(DEVICE_NAME, type=DeviceType(DEVICE_NAME)))
        return Handles(
            device,
            builder.emit(devices.AllocatorOp(device)),
            builder.emit(executables.LookupOp(device, EXECUTABLE_NAME, type=EXECUTABLE)),
            builder.emit(arith.constant(devices.ANY_QUEUE, I64)),
        )


@dataclass(frozen=True)
class Segment:
    """`constants` holds each workload value that has been checked and narrowed to 32 bits."""

    commands: Value
    constants: dict[Value, Value] = field(default_factory=dict)


def fill_pattern(op: Operation | None) -> int | None:
    """The 32 bits that a constant tensor repeats, if there are such."""
    value = op.value if isinstance(op, arith.ConstantOp) else None
    if not isinstance(value, ElementsAttr) or not value.is_splat:
        return None
    data = value.blob.array.tobytes() * 8
    return int.from_bytes(data[:4], "little") if data[:4] == data[4:8] else None


def _needs_commands(op: Operation) -> bool:
    if fill_pattern(op) is None or not isinstance(op, arith.ConstantOp):
        return isinstance(op, flow.DispatchOp | util.CloneOp)
    # A clone of a splat is a fill of its own.
    if all(isinstance(user, util.CloneOp) for user in content_users(op.result)):
        return False
    assert isinstance(op.value, ElementsAttr)
    return op.value.type.element_count * byte_width(op.value.type.element) >= _LARGE_SPLAT


def open_segments(
    block: Block, handles: Handles, after: Operation | None
) -> dict[Operation, Segment]:
    """Wraps each segment in a command buffer that is then submitted and waited for.

    Gives the segment of each op that needs commands, in nested blocks too.
    """
    segments: dict[Operation, Segment] = {}
    run: list[Operation] = []
    for op in [op for op in block if after is None or after.is_before(op)]:
        if not (op.regions or isinstance(op, tensor.ExtractOp | Terminator)):
            run.append(op)
            continue
        if work := [op for op in run if _needs_commands(op)]:
            segments.update(dict.fromkeys(work, _wrap(run[0], op, handles)))
        run = []
        for nested in (nested for region in op.regions for nested in region.blocks):
            segments.update(open_segments(nested, handles, after=None))
    return segments


def _wrap(first: Operation, following: Operation, handles: Handles) -> Segment:
    device, queue, both = handles.device, handles.any_queue, Category.Transfer | Category.Dispatch
    recorded = Builder.before(first).emit(commands.CreateOp(device, Mode.OneShot, both, queue))
    builder = Builder.before(following)
    builder.insert(commands.FinalizeOp(recorded))
    at_once, done = (
        builder.emit(util.NullOp(type=FENCE)),
        builder.emit(devices.FenceCreateOp(device)),
    )
    builder.insert(devices.ExecuteOp(device, queue, at_once, done, recorded))
    forever = builder.emit(arith.constant(devices.FOREVER, I32))
    status = builder.emit(devices.FenceAwaitOp(forever, [done]))
    builder.insert(util.CheckOkOp(status, "the device failed"))
    return Segment(recorded)
