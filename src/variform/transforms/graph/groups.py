"""Making, opening and finding `flow.group` ops."""

from collections.abc import Sequence

from variform.dialects import flow, tensor
from variform.dialects.linalg import GenericOp
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation


def kernels_in(root: Operation) -> list[Operation]:
    """What will become kernels: each group, and each generic that is in none."""
    found = (op for op in root.walk() if isinstance(op, flow.GroupOp | GenericOp))
    return [op for op in found if kernel_of(op) is op]


def kernel_of(op: Operation) -> Operation:
    """The group that an op is in, or else the op itself."""
    return op.parent if isinstance(op.parent, flow.GroupOp) else op


def members(kernel: Operation | None) -> list[GenericOp]:
    """A kernel's generics, in order. Any other op has none."""
    ops = kernel.body if isinstance(kernel, flow.GroupOp) else [kernel]
    return [op for op in ops if isinstance(op, GenericOp)]


def before_kernel(op: Operation) -> Builder:
    """A builder for what an op needs, and its kernel should not compute."""
    builder = Builder.before(kernel_of(op))
    builder.location = op.location
    return builder


def make_group(ops: Sequence[Operation], family: str | None = None) -> flow.GroupOp:
    """Puts a group where the last op is. Only that op's results may be used outside."""
    root = ops[-1]
    group = flow.GroupOp(family, False, Block(), type=[result.type for result in root.results])
    Builder.before(root).insert(group)
    for old, new in zip(root.results, group.results, strict=True):
        old.replace_uses(new)
    end = Builder(group.body, root.location).insert(flow.YieldOp(root.results))
    for op in ops:
        _move_with_views(op, end)
    return group


def _move_with_views(op: Operation, end: Operation) -> None:
    op.move_before(end)
    for user in [user for result in op.results for user in result.users]:
        if isinstance(user, flow.ViewOp | tensor.ExtractSliceOp):
            _move_with_views(user, end)


def ungroup(kernel: Operation) -> list[GenericOp]:
    """Leaves a kernel's ops where it was, and gives its generics."""
    ops = members(kernel)
    if isinstance(kernel, flow.GroupOp):
        for op in kernel.body.without_terminator():
            op.move_before(kernel)
        kernel.replace_with(*kernel.body.terminator.operands)
    return ops


def mark_packed(op: Operation) -> flow.GroupOp:
    """Says that a product reads a packed factor."""
    group = op.parent if isinstance(op.parent, flow.GroupOp) else make_group([op])
    group.packed = True
    return group
