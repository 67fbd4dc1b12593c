"""Sorting kernels into the families that schedules are written for."""

from typing import Literal, NamedTuple

from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.affine import AffineMap, dims_in
from variform.ir.expressions import terms_of
from variform.transforms.kernel.preparing import is_product, sharing_loops
from variform.transforms.kernel.structure import mixing_loop, read_inputs, root_of
from variform.transforms.kernel.tiling import fusable_loops
from variform.transforms.kernel.vectorizing import can_reduce_in_lanes, is_vectorizable

Family = Literal[
    "elementwise", "contraction", "convolution", "reduction", "attention", "winograd", "plain"
]


class Classification(NamedTuple):
    """`anchor` is the op that does most of the work."""

    family: Family
    root: GenericOp | None
    anchor: GenericOp | None


def classify(kernel: FuncOp) -> Classification:
    """The family of a prepared kernel."""
    root = root_of(kernel)
    generics = [op for op in kernel.entry if isinstance(op, GenericOp)]
    if root is None or not all(map(_has_regular_tiles, generics)):
        return Classification("plain", root, root)
    reducing = [op for op in generics if op.reduction_loops]
    one_tile = fusable_loops(root) == root.parallel_loops
    if not reducing and len(generics) == 2 and mixing_loop(generics[0]) is not None:
        return Classification("winograd", root, root)
    if not reducing:
        return Classification("elementwise" if one_tile else "reduction", root, root)
    anchor = reducing[0]
    if len(reducing) > 2 and is_product(reducing[-1]):
        return Classification("attention", root, reducing[-1])
    if len(reducing) > 1 or not one_tile or len(generics) > 2 or reduces_along_memory(anchor):
        return Classification("reduction", root, anchor)
    if len(anchor.parallel_loops) != len(root.parallel_loops):
        return Classification("reduction", root, anchor)
    windowed = any(_is_window(map, anchor) for _, map in read_inputs(anchor))
    over_pixels = windowed or len(sharing_loops(anchor)) > 1
    return Classification("convolution" if over_pixels else "contraction", root, anchor)


def reduces_along_memory(op: GenericOp) -> bool:
    """Whether lanes should run along the innermost reduction, and not along the result."""
    if not op.reduction_loops or not can_reduce_in_lanes(op):
        return False
    if not op.parallel_loops:
        return True
    sizes, lane, inner = loop_sizes(op), op.parallel_loops[-1], op.reduction_loops[-1]
    maps = [map for _, map in read_inputs(op)]
    length = sizes[inner]
    long_enough = not isinstance(length, int) or length >= 4
    return long_enough and _gathers(maps, inner) < _gathers(maps, lane)


def reads_transposed(op: GenericOp) -> bool:
    """Whether an input is contiguous along the last loop but one, and strided along the last."""
    lane = op.loop_count - 1
    maps = [map for _, map in read_inputs(op) if lane in map.used_dims]
    return lane > 0 and any(
        _is_contiguous(map, lane - 1) and not _is_contiguous(map, lane) for map in maps
    )


def _gathers(maps: list[AffineMap], loop: int) -> int:
    """How many of the operands aren't contiguous along a loop that they depend on."""
    return sum(loop in map.used_dims and not _is_contiguous(map, loop) for map in maps)


def _is_contiguous(map: AffineMap, loop: int) -> bool:
    at = [[int(i == loop) * step for i in range(map.dim_count)] for step in (0, 1)]
    moves = [after - before for before, after in zip(map(*at[0]), map(*at[1]), strict=True)]
    return moves == [0] * (len(moves) - 1) + [1]


def _is_window(map: AffineMap, op: GenericOp) -> bool:
    parallel, reductions = set(op.parallel_loops), set(op.reduction_loops)
    sums = [dims_in(result) for result in map.results if len(terms_of(result)) > 1]
    return any(used & parallel and used & reductions for used in sums)


def _has_regular_tiles(op: GenericOp) -> bool:
    outputs_by_parallel_loops = all(
        map.is_projected_permutation and map.used_dims == set(op.parallel_loops)
        for map in op.output_maps
    )
    return outputs_by_parallel_loops and is_vectorizable(op)
