"""Deciding which ops share a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

from variform.builder.views import consumers, is_known_at_load
from variform.dialects import linalg
from variform.ir.affine import dims
from variform.ir.core import Operation
from variform.ir.expressions import product
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.groups import (
    kernel_of,
    make_group,
)
from variform.transforms.graph.nests import Nest

# One thread takes a whole row of a group. Ops on longer rows stay apart, to use every thread,
# unless most of their work is one thread's anyway.
_MAX_ROW = 1 << 16
_MAX_ROW_OPS = 12


@dataclass(frozen=True)
class FormKernels(Pass):
    """Puts ops that should share a kernel in a `flow.group`. The last op is its root."""

    name = "form-kernels"

    def run(self, root: Operation) -> None:
        order = {op: position for position, op in enumerate(root.find_all(linalg.GenericOp))}
        for op in reversed(order):
            nest = Nest.of(op) if kernel_of(op) is op else None
            if nest and len(group := _group_of(nest)) > 1:
                make_group(sorted((member.op for member in group), key=order.__getitem__))


def _group_of(root: Nest) -> list[Nest]:
    if root.is_heavy:
        return [root]
    finished = [
        producer
        for read, producer in roles.finished_reads(root)
        if read.tensor is producer.result
        and read.positions[-1:] == list(range(root.rank))[-1:]
        and _is_free(producer, root)
    ]
    if heavy := [producer for producer in finished if producer.is_heavy]:
        last = heavy[0]
        for other in heavy[1:]:
            last = other if last.op.is_before(other.op) else last
        return [last, root]
    for shared in reversed(range(root.rank + 1)):
        if not shared and _is_mostly_serial(whole := _rows(root, 0, any_length=True)):
            return whole
        members = _rows(root, shared, any_length=False)
        if len(members) > 1 and any(nest.reductions for nest in members):
            return members
    return [*finished[:1], root]


def _is_mostly_serial(members: list[Nest]) -> bool:
    """Whether several ops reduce all that the root computes to one number, as a softmax's do."""
    reduced = [product(nest.sizes) for nest in members[1:] if nest.reductions]
    return len(reduced) > 1 and set(reduced) == {product(members[0].sizes)}


def _is_free(producer: Nest, consumer: Nest) -> bool:
    """Whether an op can join a kernel. What is done once, at load, stays apart from the rest."""
    if producer.op.block is not consumer.op.block:
        return False
    return not is_known_at_load(producer.result) or is_known_at_load(consumer.result)


def _rows(root: Nest, shared: int, any_length: bool) -> list[Nest]:
    """The root, and the ops before it that share its first `shared` loops and can run in them."""
    if not _works_by_rows(root, shared, any_length):
        return []
    members = {root.op: root}
    grew = True
    while grew and len(members) < _MAX_ROW_OPS:
        joining = next(_joinable(members, root, shared, any_length), None)
        grew = joining is not None
        if joining is not None:
            members[joining.op] = joining
    return list(members.values())


def _joinable(
    members: dict[linalg.GenericOp, Nest], root: Nest, shared: int, any_length: bool
) -> Iterator[Nest]:
    leading = tuple(dims(shared))
    reads = [(nest, read) for nest in members.values() for read in nest.reads.values()]
    for source in dict.fromkeys(read.tensor for _, read in reads):
        op = source.producer
        if not isinstance(op, linalg.GenericOp) or op in members or len(op.results) > 1:
            continue
        if not all(user in members for user in consumers(source)):
            continue
        if not all(user in members for user in source.users):
            continue
        if any(read.indices[:shared] != leading for _, read in reads if read.tensor is source):
            continue
        nest = Nest.of(op)
        if nest is None or nest.is_heavy or roles.heavy_read(nest) or not _is_free(nest, root):
            continue
        if nest.shape[:shared] == root.shape[:shared] and _works_by_rows(nest, shared, any_length):
            yield nest


def _works_by_rows(nest: Nest, shared: int, any_length: bool) -> bool:
    if nest.rank < shared:
        return False
    length = product(nest.sizes[shared:])
    is_long = length > _MAX_ROW if isinstance(length, int) else not shared
    if is_long and not any_length:
        return False
    if not nest.reductions:
        return True
    widest = max(nest.reads.values(), key=lambda read: len(nest.loops_read(read)), default=None)
    is_along_row = (
        widest is None
        or not widest.indices
        or any(loop >= nest.rank for loop in nest.loops_behind(widest.indices[-1]))
    )
    return nest.rank == shared and is_along_row
