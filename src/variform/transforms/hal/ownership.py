"""Copies, wherever a dispatch would overwrite a tensor that something else still needs."""

from collections.abc import Iterator

from variform.builder.views import storage_of
from variform.dialects import flow, scf, tensor, util
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value

_READERS = (flow.DispatchOp, tensor.ExtractOp, util.CloneOp)


def content_users(value: Value) -> Iterator[Operation]:
    """The ops that use a tensor's elements, directly or through views; once for each use."""
    for user, count in value.users.items():
        if isinstance(user, flow.ViewOp):
            yield from content_users(user.result)
        elif not isinstance(user, tensor.DimOp):
            yield from [user] * count


def insert_copies(root: Operation) -> None:
    """Afterwards, every dispatch may overwrite its tied operands."""
    for dispatch in root.find_all(flow.DispatchOp):
        for position in dispatch.tied:
            if position >= 0:
                _hand_over(dispatch, len(dispatch.workload) + position)


def _hand_over(consumer: Operation, position: int) -> None:
    """Makes an operand the consumer's alone."""
    operand = consumer.operands[position]
    storage = storage_of(operand)
    if _is_last_use(storage, consumer):
        if _is_fresh(storage):
            return
        # A loop that keeps updating one tensor needs a copy at most once, before it starts.
        loop = storage.producer or consumer.parent
        if isinstance(loop, scf.ForOp) and storage in (passed := [*loop.carried, *loop.results]):
            number = passed.index(storage) % len(loop.results)
            following = storage_of(loop.body.terminator.operands[number])
            if _is_fresh(following) and _is_last_use(following, loop.body.terminator):
                _hand_over(loop, len(loop.operands) - len(loop.inits) + number)
                return
    consumer.set_operand(position, Builder.before(consumer).emit(util.CloneOp(operand)))


def _is_fresh(storage: Value) -> bool:
    return isinstance(storage.producer, flow.DispatchOp | util.CloneOp)


def _is_last_use(storage: Value, consumer: Operation) -> bool:
    if storage.block is not consumer.block:
        return False
    others = list(content_users(storage))
    others.remove(consumer)
    # Any user but a reader, such as a yield, may pass the tensor on under another name.
    return all(isinstance(user, _READERS) and _is_before(user, consumer) for user in others)


def _is_before(user: Operation, later: Operation) -> bool:
    return next(op for op in user.ancestors() if op.block is later.block).is_before(later)
