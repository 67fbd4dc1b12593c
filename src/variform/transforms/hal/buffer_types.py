"""The narrowest type that serves each buffer's uses."""

from variform.dialects.hal import buffers, commands
from variform.dialects.hal.flags import MemoryAccess, MemoryType, Usage
from variform.dialects.hal.types import BufferType
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass


class InferBufferTypes(Pass):
    """State each buffer's memory type, usage and access, and allocate no more than that."""

    name = "hal-infer-buffer-types"

    def run(self, root: Operation) -> None:
        for op in root.walk():
            if isinstance(op, buffers.AllocateOp | buffers.ConstantOp | buffers.ViewBufferOp):
                memory, usage, access = _infer(op, op.result)
                op.result.type = BufferType(memory, usage, access)
                if isinstance(op, buffers.AllocateOp):
                    builder = Builder.before(op)
                    memory ^= memory & MemoryType.Transient  # The allocation takes no such flag.
                    op.memory_type = builder.emit(buffers.MemoryTypeOp(memory))
                    op.usage = builder.emit(buffers.UsageOp(usage))


def _infer(op: Operation, buffer: Value) -> tuple[MemoryType, Usage, MemoryAccess]:
    memory, usage, access = MemoryType.DeviceLocal, Usage(0), MemoryAccess.Read
    for user in buffer.users:
        if isinstance(user, commands.CommandOp):
            usage |= Usage.Dispatch if isinstance(user, commands.DispatchOp) else Usage.Transfer
            if any(item.writes and item.buffer is buffer for item in user.accesses()):
                access |= MemoryAccess.Write
        elif isinstance(user, buffers.HostAccessOp):
            usage |= Usage.Mapping
            if isinstance(user, buffers.StoreOp):
                access |= MemoryAccess.Write
        elif not isinstance(user, buffers.DeallocateOp):
            # It reaches the caller, or code that isn't in sight.
            usage |= Usage.Transfer | Usage.Mapping | Usage.Dispatch
    if Usage.Mapping in usage:
        memory |= MemoryType.HostVisible
    if isinstance(op, buffers.ConstantOp):
        usage |= Usage.Constant
        access = MemoryAccess.Read
    if isinstance(op, buffers.AllocateOp):
        access |= MemoryAccess.Write
        if any(isinstance(user, buffers.DeallocateOp) for user in buffer.users):
            memory |= MemoryType.Transient
    return memory, usage, access
