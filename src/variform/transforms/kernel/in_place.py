"""Computing a row where its final values will lie."""

from variform.dialects import tensor
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.expressions import product
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.families import Classification, reduces_along_memory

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
            root.body.arguments[position].replace_uses(root.body.arguments[-1])
            root.body.erase_argument(position)
            maps, inputs = list(root.indexing_maps), list(root.inputs)
            del maps[position], inputs[position]
            root.indexing_maps, root.inputs, root.outputs = maps, inputs, [source]
            eliminate_dead_code(kernel)
            return
