"""Scratch memory that only a buffer of the device can hold."""

import math

from variform.dialects import gpu, memref
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import size_of
from variform.ir.attributes import DenseArrayAttr
from variform.ir.core import Value
from variform.ir.expressions import Expr, Size, ceildiv
from variform.ir.interning import Type
from variform.ir.types import DYNAMIC, I32, FunctionType, MemRefType, byte_width
from variform.transforms.gpu.emitter import SHARED, Emitter

_ALIGNMENT = 16


def make_common(allocations: list[memref.AllocaOp], room: int) -> None:
    """Gives each to the whole workgroup. Beyond `room` bytes, they count as of unknown size."""
    for op in sorted(allocations, key=lambda op: _static_bytes(op) or math.inf):
        type = shaped_type(op.result)
        room -= (size := _static_bytes(op))
        if size and room < 0:
            op.set_operands([Emitter.before(op).index(type.element_count)])
        op.result.type = MemRefType(
            (DYNAMIC,) if op.operands else type.shape, type.element, None, SHARED
        )


def _static_bytes(op: memref.AllocaOp) -> int:
    type = shaped_type(op.result)
    count = 0 if op.operands else type.element_count
    return math.ceil(count * max(byte_width(type.element), 4) / _ALIGNMENT) * _ALIGNMENT


def move_to_buffers(kernel: FuncOp) -> Size:
    """Puts the scratch memory of unknown size in a last buffer. Gives a workgroup's bytes of it.

    The kernel binds that buffer once for each type of element.
    """
    threads, starts = math.prod(gpu.block_size(kernel)), dict[memref.AllocaOp, tuple[Size, Size]]()
    total: Size = 0
    for op in kernel.find_all(memref.AllocaOp):
        if op.operands:
            type = op.result.type
            assert isinstance(type, MemRefType)
            size = ceildiv(size_of(op.operands[0]) * byte_width(type.element), _ALIGNMENT)
            starts[op] = total, 0 if type.memory_space is SHARED else size
            total += size if type.memory_space is SHARED else size * threads
    buffers: dict[Type, Value] = {}
    common: set[int] = set()
    for op, (start, per_thread) in starts.items():
        element, code = shaped_type(op.result).element, Emitter.after(op)
        if element not in buffers:
            buffers[element] = kernel.entry.add_argument(MemRefType((DYNAMIC,), element))
        if per_thread == 0:
            common.add(buffers[element].index)
        slot = Expr.of(code.emit(gpu.BlockIdOp(in_part=True)))
        first = slot * total + start + (per_thread and per_thread * code.thread_number())
        base = Expr.of(code.index(first)) * (_ALIGNMENT // byte_width(element))
        for user in list(op.result.users):
            assert isinstance(user, memref.IndexedOp)
            user.indices = [Emitter.before(user).index(base + size_of(user.indices[0]))]
        op.replace_with(buffers[element])
    if common:
        kernel.attributes[gpu.COMMON_SCRATCH] = DenseArrayAttr(I32, tuple(sorted(common)))
    kernel.function_type = FunctionType(tuple(each.type for each in kernel.entry.arguments), ())
    return total * _ALIGNMENT
