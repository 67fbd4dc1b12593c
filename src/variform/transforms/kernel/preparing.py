"""Putting a kernel in the form that schedules and bufferization expect."""

from variform.builder.generics import copy
from variform.dialects import tensor
from variform.dialects.func import FuncOp
from variform.dialects.linalg import FillOp, GenericOp
from variform.dialects.sizes import SizeEmitter, size_of
from variform.ir.affine import dims_in
from variform.ir.builder import Builder
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.structure import (
    destination_root,
    generalize_fill,
    interchange,
    read_indices,
    read_inputs,
    root_of,
)


def prepare_kernel(kernel: FuncOp) -> None:
    """Orders each op's loops: the parallel ones first, and then the reductions.

    The last parallel loop is contiguous in the result, and will be the vector lanes. The one
    before it is chosen so that the rows of a register tile can reuse the vectors that they load.
    """
    for op in kernel.entry:
        if isinstance(op, GenericOp):
            _own_fills(op)
    for op in kernel.entry:
        if isinstance(op, tensor.InsertSliceOp):
            _compute_in_destination(op)
    for fill in [op for op in kernel.entry if isinstance(op, FillOp)]:
        if not all(isinstance(user, GenericOp) for user in fill.result.users):
            generalize_fill(fill)
    eliminate_dead_code(kernel)
    generics = [op for op in kernel.entry if isinstance(op, GenericOp)]
    for op in generics:
        interchange(op, [*_in_output_order(op), *op.reduction_loops])
        _move_vertical_taps_inwards(op)
    reducing = [op for op in generics if op.reduction_loops]
    root = root_of(kernel)
    if generics == [root] and root is not None and not reducing:
        _move_transposed_loop_inwards(root)
    if root is not None and reducing and (len(reducing) == 1 or is_product(reducing[-1])):
        _move_sharing_loops_inwards(reducing[-1], root)


def _own_fills(op: GenericOp) -> None:
    """Gives each output a fill of its own, since it is updated in place."""
    fills = [output.producer for output in op.outputs]
    op.outputs = [
        Builder.before(op).emit(fill.clone()) if isinstance(fill, FillOp) else output
        for output, fill in zip(op.outputs, fills, strict=True)
    ]


def _compute_in_destination(insert: tensor.InsertSliceOp) -> None:
    """Makes the inserted tensor's producer write straight into the slice."""
    first = destination_root(insert.source)
    if first is None or not isinstance(first[0].operands[first[1]].producer, tensor.EmptyOp):
        insert.source = copy(Builder.before(insert), insert.source)
        first = destination_root(insert.source)
    assert first is not None
    writer, position = first
    if (view := insert.destination.producer) is not None and writer.is_before(view):
        view.move_before(writer)
    emitter = SizeEmitter(Builder.before(writer))
    box = (
        emitter.mixed(map(size_of, part)) for part in (insert.offsets, insert.sizes, insert.strides)
    )
    part = tensor.ExtractSliceOp.build(insert.destination, *box)
    part.result.type = writer.operands[position].type
    writer.set_operand(position, emitter.builder.emit(part))


def _in_output_order(op: GenericOp) -> list[int]:
    results = op.output_maps[0].results
    axis_of = {loop: axis for axis, result in enumerate(results) for loop in dims_in(result)}
    return sorted(op.parallel_loops, key=lambda loop: axis_of.get(loop, -1))


def _move_transposed_loop_inwards(op: GenericOp) -> None:
    """Puts the loop along which a transposed input is contiguous next to the lanes."""
    lane = op.loop_count - 1
    for _, map in read_inputs(op):
        inner = map.positions[-1] if lane in map.used_dims else None
        if inner is not None and inner != lane:
            interchange(op, [*(loop for loop in range(lane) if loop != inner), inner, lane])
            return


def _move_vertical_taps_inwards(op: GenericOp) -> None:
    """Where lanes are pixels and rows are lines, the rows share loads only down a window."""
    if len(op.parallel_loops) < 2 or len(op.reduction_loops) < 2 or sharing_loops(op):
        return
    *_, row, lane = op.parallel_loops
    *others, down, across = range(op.loop_count)
    indices = list(map(dims_in, read_indices(op)))
    if {row, down} in indices and {lane, across} in indices:
        interchange(op, [*others, across, down])


def sharing_loops(op: GenericOp) -> list[int]:
    """The parallel loops along which an operand that varies by lane stays the same."""
    *outer, lane = op.parallel_loops or [0]
    by_lane = [map.used_dims for _, map in read_inputs(op) if lane in map.used_dims]
    return [loop for loop in outer if any(loop not in used for used in by_lane)]


def is_product(op: GenericOp) -> bool:
    """Whether an op is a matrix product: a reduction whose rows share the vectors they load."""
    if not op.reduction_loops or not op.parallel_loops:
        return False
    *outer, lane = op.parallel_loops
    used = [map.used_dims for _, map in read_inputs(op)]
    return any(lane not in loops and op.reduction_loops[-1] in loops for loops in used) and any(
        lane in loops and not loops.issuperset(outer) for loops in used
    )


def _move_sharing_loops_inwards(reducer: GenericOp, root: GenericOp) -> None:
    if not reducer.parallel_loops:
        return
    *outer, lane = reducer.parallel_loops
    sharing = sharing_loops(reducer)
    order = [*sorted(outer, key=lambda loop: loop in sharing), lane]
    if root is not reducer:
        if reducer.results[0] not in root.operands:
            return
        seen = root.indexing_maps[root.operands.index(reducer.results[0])]
        if not seen.is_permutation or not reducer.output_maps[0].is_projected_permutation:
            return
        # The epilogue's loops follow, so that both see one register tile.
        counterpart = dict(zip(reducer.output_maps[0].positions, seen.positions, strict=True))
        interchange(root, [loop for i in order if (loop := counterpart[i]) is not None])
    interchange(reducer, [*order, *reducer.reduction_loops])
