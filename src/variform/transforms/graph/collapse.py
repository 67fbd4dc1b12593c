"""Merging the loops of a kernel that walk memory together."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from variform.builder.generics import Access
from variform.builder.views import replace_op, reshape, unreshaped
from variform.dialects import flow, linalg, tensor
from variform.dialects.sizes import shape_of, size_of
from variform.ir.affine import dim
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, product
from variform.ir.passes import Pass
from variform.transforms.graph.groups import (
    kernels_in,
    make_group,
    members,
    ungroup,
)
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.normalize import insert_slice
from variform.transforms.graph.rewriting import rewrite

# A number `i` in such a set says that loop or axis `i` merges with the one before it.
Joints = set[int]


class CollapseLoops(Pass):
    """Merges neighbouring loops that are neighbours in every tensor, by reshaping those."""

    name = "collapse-loops"

    def run(self, root: Operation) -> None:
        for insertion in root.find_all(tensor.InsertSliceOp):
            _absorb_unit_sizes(insertion)
        for insertion in root.find_all(tensor.InsertSliceOp):
            if not members(unreshaped(insertion.source).producer):
                _collapse_insertion(insertion, _insertion_joints(insertion))
        for kernel in kernels_in(root):
            nests = [nest for op in members(kernel) if (nest := Nest.of(op))]
            if len(nests) == len(members(kernel)):
                # The reshapes that this adds belong outside the group.
                ungroup(kernel)
                ops = _collapse_group(nests)
                if isinstance(kernel, flow.GroupOp):
                    make_group(ops).attributes.update(kernel.attributes)


def insertion_of(op: Operation) -> tensor.InsertSliceOp | None:
    """The op that puts a result into a larger tensor, if nothing else uses the result."""
    if len(op.results) == 1 and len(users := op.results[0].users) == 1:
        ((user, count),) = users.items()
        if isinstance(user, tensor.InsertSliceOp) and user.block is op.block and count == 1:
            return user if user.source is op.results[0] else None
    return None


def _box(op: tensor.InsertSliceOp) -> list[list[Size]]:
    return [[size_of(entry) for entry in part] for part in (op.offsets, op.sizes, op.strides)]


def _absorb_unit_sizes(op: tensor.InsertSliceOp) -> None:
    """Merges each axis on which a slice has size 1 with a neighbour, so no unit loop is needed."""
    shape, (offsets, sizes, strides) = list(shape_of(op.destination)), _box(op)
    while 1 in sizes and len(sizes) > 1:
        unit = sizes.index(1)
        outer = min(unit, len(sizes) - 2)
        pair, width = slice(outer, outer + 2), shape[outer + 1]
        strides[pair] = [strides[outer + 1] if unit == outer else strides[outer] * width]
        offsets[pair] = [offsets[outer] * width + offsets[outer + 1]]
        sizes[pair], shape[pair] = [product(sizes[pair])], [product(shape[pair])]
    if len(sizes) < len(op.sizes):
        builder = Builder.before(op)
        destination = reshape(builder, op.destination, shape)
        replace_op(op, [insert_slice(builder, op.source, destination, offsets, sizes, strides)])


def _insertion_joints(op: tensor.InsertSliceOp) -> Joints:
    (_, sizes, strides), shape = _box(op), shape_of(op.destination)
    whole = (axis for axis in range(1, len(shape)) if sizes[axis] == shape[axis])
    return {axis for axis in whole if strides[axis - 1] == strides[axis] == 1}


def _collapse_group(nests: Sequence[Nest]) -> list[Operation]:
    """Gives the ops that take the place of these."""
    joints = {nest.op: _possible_joints(nest) for nest in nests}
    root = nests[-1]
    if (insertion := insertion_of(root.op)) is not None:
        joints[root.op] -= set(range(root.rank)) - _insertion_joints(insertion)
    links = list(_links(nests))
    changed = True
    while changed:
        changed = False
        for producer, axis, consumer, loop in links:
            if (axis in joints[producer]) != (loop in joints[consumer]):
                joints[producer].discard(axis)
                joints[consumer].discard(loop)
                changed = True
    ops: list[Operation] = []
    for old in nests:
        # Collapsing a producer has changed this op's operands.
        nest = Nest.of(old.op) if joints[old.op] else None
        ops.append(rewrite(_collapsed(nest, joints[old.op])) if nest else old.op)
    if insertion is not None and joints[root.op]:
        _collapse_insertion(insertion, joints[root.op])
    return [op for op in ops if op.block is not None]


def _links(
    nests: Sequence[Nest],
) -> Iterator[tuple[linalg.GenericOp, int, linalg.GenericOp, int]]:
    """Pairs of a producer's axis and a consumer's loop that merge together; -1 never merges."""
    inside = {nest.result: nest.op for nest in nests}
    for nest in nests:
        for read in nest.reads.values():
            if read.tensor in inside:
                positions = read.positions
                for axis, loop in enumerate(positions[1:], start=1):
                    follows = loop is not None and positions[axis - 1] == loop - 1
                    yield inside[read.tensor], axis, nest.op, loop if loop and follows else -1


def _possible_joints(nest: Nest) -> Joints:
    joints = set(range(1, len(nest.sizes))) - {nest.rank}
    for asked in nest.op.find_all(linalg.IndexOp):
        if not all(user.results and user.results[0] in nest.reads for user in asked.result.users):
            for loop in nest.loops_behind(nest.positions[asked.dim]):
                joints -= {loop, loop + 1}
    for read in nest.reads.values():
        axes = zip(read.positions, nest.whole_axes(read), strict=True)
        whole = [loop if is_whole else None for loop, is_whole in axes]
        for axis, index in enumerate(read.indices):
            for loop in Access(read.tensor, (index,)).loops:
                is_plain = read.positions[axis] == loop
                if not is_plain or whole[axis + 1 : axis + 2] != [loop + 1]:
                    joints.discard(loop + 1)
                if whole[axis] is None or not axis or read.positions[axis - 1] != loop - 1:
                    joints.discard(loop)
    return joints


def _runs(count: int, joints: Joints) -> list[range]:
    starts = [position for position in range(count) if position not in joints]
    return [range(*ends) for ends in pairwise([*starts, count])]


def _collapsed(nest: Nest, joints: Joints) -> Nest:
    builder, runs = Builder.before(nest.op), _runs(len(nest.sizes), joints)
    # Of loops that merge, the innermost runs over all their positions, and the others stay at 0.
    old_loops: list[Size] = [0] * len(nest.sizes)
    for position, run in enumerate(runs):
        old_loops[run[-1]] = dim(position)
    sizes = [product(nest.sizes[loop] for loop in run) for run in runs]
    merged = nest.reindexed(sizes, sum(run[0] < nest.rank for run in runs), old_loops)
    for key, read in nest.reads.items():
        shape = shape_of(read.tensor)
        axes = _runs(len(shape), {a for a, loop in enumerate(read.positions) if loop in joints})
        view = reshape(builder, read.tensor, [product(shape[a] for a in run) for run in axes])
        indices = tuple(merged.reads[key].indices[run[-1]] for run in axes)
        merged = merged.with_read(key, Access(view, indices))
    return merged


def _collapse_insertion(op: tensor.InsertSliceOp, joints: Joints) -> None:
    builder, shape = Builder.before(op), shape_of(op.destination)
    offsets, sizes, strides = _box(op)
    runs = _runs(len(shape), joints)
    if len(runs) == len(shape):
        return
    source: Value = unreshaped(op.source)
    box = (
        [offsets[run[0]] * product(shape[axis] for axis in run[1:]) for run in runs],
        [product(sizes[axis] for axis in run) for run in runs],
        [strides[run[-1]] for run in runs],
    )
    merged = reshape(builder, op.destination, [product(shape[a] for a in run) for run in runs])
    replace_op(op, [insert_slice(builder, source, merged, *box)])
