"""When a dispatch may overwrite its tied operand, and when it needs a copy."""

from collections.abc import Iterator

from variform.dialects import flow, tensor
from variform.ir.core import Operation, Value


def storage_of(value: Value) -> Value:
    """The tensor that a view is a view of."""
    while isinstance(value.producer, flow.ViewOp):
        value = value.producer.source
    return value


def content_users(value: Value) -> Iterator[Operation]:
    """The ops that use a tensor's elements, directly or through views; once for each use."""
    for user, count in value.users.items():
        if isinstance(user, flow.ViewOp):
            yield from content_users(user.result)
        elif not isinstance(user, tensor.DimOp):
            yield from [user] * count


def may_overwrite(dispatch: flow.DispatchOp, operand: Value) -> bool:
    storage = storage_of(operand)
    if not isinstance(storage.producer, flow.DispatchOp) or storage.block is not dispatch.block:
        return False
    others = list(content_users(storage))
    others.remove(dispatch)
    return all(_has_finished(user, dispatch) for user in others)


def _has_finished(user: Operation, later: Operation) -> bool:
    # Any other user, such as a yield, may pass the tensor on under another name.
    if not isinstance(user, flow.DispatchOp | tensor.ExtractOp):
        return False
    return next(op for op in user.ancestors() if op.block is later.block).is_before(later)
