"""Computing a row where its final values will lie."""

from variform.dialects import tensor
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.expressions import product
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.families import Classification, reduces_along_memory
from variform.transforms.kernel.structure import root_of

_SHORTEST_ROW = 64


def finish_in_place(kernel: FuncOp) -> None:
    """Has a kernel's last op update the tensor that it scales, as a softmax does its weights.

    The result's memory is then first written during a pass with arithmetic to hide that behind,
    and the row needs no scratch memory.
    """
    family, _, root, anchor = Classification.of(kernel)
    if family != "reduction" or root is None or anchor is None or not reduces_along_memory(anchor):
        return
    if root.reduction_loops or len(root.outputs) != 1 or root.body.arguments[-1].users:
        return
    # The masked accesses of short rows would overlap, and wait for each other.
    length = product(loop_sizes(anchor)[loop] for loop in anchor.reduction_loops)
    if length < _SHORTEST_ROW if isinstance(length, int) else anchor.parallel_loops:
        return
    (destination,), (written,) = root.outputs, root.output_maps
    for position, (source, map) in enumerate(zip(root.inputs, root.input_maps, strict=True)):
        first = source.producer
        if not isinstance(first, GenericOp) or first.reduction_loops or len(first.outputs) != 1:
            continue
        is_alike = source.type is destination.type and map == written == first.output_maps[0]
        are_fresh = all(isinstance(op.outputs[0].producer, tensor.EmptyOp) for op in (first, root))
        is_read_whole = all(isinstance(user, GenericOp) for user in source.users)
        if is_alike and are_fresh and is_read_whole and source.users[root] == 1:
            _overwrite(root, position)
            eliminate_dead_code(kernel)
            return


def update_in_place(kernel: FuncOp) -> None:
    """Has elementwise ops overwrite the scratch tensors that they are the last to read."""
    for op in kernel.find_all(GenericOp):
        if op.reduction_loops or len(op.outputs) != 1 or op.body.arguments[-1].users:
            continue
        if not isinstance(op.outputs[0].producer, tensor.EmptyOp) or op is root_of(kernel):
            continue
        for position, (source, map) in enumerate(zip(op.inputs, op.input_maps, strict=True)):
            is_made = isinstance(source.producer, GenericOp) and source.users[op] == 1
            is_alike = source.type is op.results[0].type and map == op.output_maps[0]
            others = (user for user in source.users if user is not op)
            is_last = all(isinstance(user, GenericOp) and user.is_before(op) for user in others)
            if is_made and is_alike and map.is_permutation and is_last:
                _overwrite(op, position)
                break


def _overwrite(op: GenericOp, position: int) -> None:
    """Makes an input the op's output."""
    op.body.arguments[position].replace_uses(op.body.arguments[-1])
    op.body.erase_argument(position)
    maps, inputs = list(op.indexing_maps), list(op.inputs)
    del maps[position]
    source = inputs.pop(position)
    op.indexing_maps, op.inputs, op.outputs = maps, inputs, [source]
