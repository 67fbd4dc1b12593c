"""Copies, wherever a dispatch would overwrite a tensor that something else still needs."""

from collections.abc import Iterator, Mapping

from variform.builder.views import storage_of
from variform.dialects import flow, scf, tensor, util
from variform.dialects.func import FuncOp
from variform.ir.attributes import StringAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value

_READERS = (flow.DispatchOp, tensor.ExtractOp, util.CloneOp)
# An op, and the position of one of its operands.
_Use = tuple[Operation, int]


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
    claim = _Claim(consumer)
    if claim.holds(consumer, position):
        for entry in claim.entries:
            _hand_over(*entry)
    else:
        copy = util.CloneOp(consumer.operands[position])
        consumer.set_operand(position, Builder.before(consumer).emit(copy))


class _Claim:
    """Follows a tensor back through branches and loops, to see that nothing else needs it.

    A loop that keeps updating one tensor needs a copy at most once, before it starts. `entries`
    are those places.
    """

    def __init__(self, claimant: Operation) -> None:
        self.entries: list[_Use] = []
        self._around = set(claimant.ancestors()) - {claimant}
        self._block = claimant.block
        self._seen: set[Value] = set()

    def holds(self, consumer: Operation, position: int) -> bool:
        storage = storage_of(consumer.operands[position])
        if not _is_last_use(storage, consumer):
            return False
        if storage in self._seen or isinstance(storage.producer, flow.DispatchOp | util.CloneOp):
            return True
        if _is_storage(storage):
            return True
        self._seen.add(storage)
        sources = _sources(storage)
        for op, at in sources:
            if isinstance(op, scf.LoopOp) and (op in self._around or op.block is self._block):
                self.entries.append((op, at))
            elif not self.holds(op, at):
                return False
        return bool(sources)


def _is_storage(value: Value) -> bool:
    """Whether a tensor is an argument that its stream lets the function write."""
    function = value.block.parent if value.block and value.producer is None else None
    kind = isinstance(function, FuncOp) and function.argument_attributes(value.index).get(
        flow.STATE
    )
    return kind == StringAttr("storage")


def _sources(value: Value) -> list[_Use]:
    """The operands that a result or an argument of control flow may be."""
    op, index = value.producer or (value.block and value.block.parent), value.index
    if isinstance(op, scf.IfOp):
        return [(block.terminator, index) for region in op.regions for block in region.blocks]
    if isinstance(op, scf.ForOp):
        index -= value.producer is None
        return [(op, len(op.operands) - len(op.inits) + index), (op.body.terminator, index)]
    if isinstance(op, scf.WhileOp) and value.block is op.before:
        return [(op, index), (op.after.terminator, index)]
    return [(op.before.terminator, index + 1)] if isinstance(op, scf.WhileOp) else []


def _is_last_use(storage: Value, consumer: Operation) -> bool:
    # The consumer, and the branches around it that the tensor is from outside of, by their blocks.
    path = {consumer.block: consumer}
    while storage.block not in path:
        if not isinstance(outer := list(path.values())[-1].parent, scf.IfOp):
            return False
        path[outer.block] = outer
    others = list(content_users(storage))
    others.remove(consumer)
    return all(_is_done_before(user, consumer, path) for user in others)


def _is_done_before(
    user: Operation, consumer: Operation, path: Mapping[Block | None, Operation]
) -> bool:
    beside = next(op for op in user.ancestors() if op.block in path)
    if beside is path[beside.block]:
        return beside is not consumer  # Then it is in the side of a branch that isn't taken.
    # Any user but a reader, such as a yield, may pass the tensor on under another name.
    return isinstance(user, _READERS) and beside.is_before(path[beside.block])
