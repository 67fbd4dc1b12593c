"""The values that the CPU schedules' choices take when nobody has tuned them."""

from collections.abc import Callable, Mapping
from math import lcm

from variform.codegen.llvm import product_model
from variform.codegen.llvm.estimates import (
    BLOCK_ELEMENTS,
    has_slow_masks,
    likely_count,
    native_width,
    tiles_in,
)
from variform.codegen.llvm.targets import CpuTarget
from variform.dialects.flow import KernelFamily
from variform.dialects.linalg import GenericOp, IndexOp
from variform.dialects.sizes import loop_sizes
from variform.ir.types import BF16, F16, I1, I8, I16, byte_width
from variform.transforms.kernel.families import (
    Classification,
    has_borders,
    is_contiguous,
    lane_period,
    reads_transposed,
    reduces_along_memory,
)
from variform.transforms.kernel.structure import read_inputs
from variform.transforms.kernel.tiling import fusable_loops

# Patterns of so many elements don't divide a vector. This block holds whole vectors of each.
_ODD_PERIODS, _BLOCK_OF_PERIODS = (3, 5, 6, 7), 3360
_LONG_ROW = 512
_SHARING_ROWS = 32


def kernel_width(kernel: Classification, target: CpuTarget) -> int:
    """The most lanes that a kernel's vectors have."""
    if kernel.family != "elementwise" or kernel.root is None:
        return native_width(target)
    return _lanes(kernel.root, target)


def _lanes(op: GenericOp, target: CpuTarget) -> int:
    """Plain arithmetic on nothing but narrow integers fills a vector with them, as a copy does."""
    values = [*op.body.arguments, *(result for inner in op.body for result in inner.results)]
    lane = op.loop_count - 1
    reads = (map for map in op.input_maps if lane in map.used_dims)
    is_plain = all(is_contiguous(map, lane) for map in reads) and not op.find_all(IndexOp)
    narrow = (I1, I8, I16, F16, BF16) if len(list(op.body)) == 1 else (I1, I8, I16)
    if not is_plain or not all(value.type in narrow for value in values):
        return native_width(target)
    return target.vector_bytes // max(byte_width(value.type) for value in values)


def choose(kernel: Classification, target: CpuTarget) -> dict[str, int]:
    if kernel.family == "procedure":
        return {"lanes": native_width(target)}
    if kernel.root is None or kernel.anchor is None:
        return {"block_rows": 1}
    if kernel.family in product_model.MODELS:
        return product_model.choose(kernel, kernel.anchor, target)
    return _MODELS[kernel.family](kernel.root, kernel.anchor, target)


def _elementwise_tile(root: GenericOp, target: CpuTarget) -> tuple[int, int]:
    """Rows and columns, for a kernel that isn't a transpose."""
    lanes, width = native_width(target), loop_sizes(root)[-1] if root.loop_count else 1
    if (period := lane_period(root)) in _ODD_PERIODS:
        # Each tile starts where the pattern of its reads does.
        return 1, lcm(period, 16)
    if period > 1 or not has_borders(root):
        # Several vectors at a time for a short body; one for a long one, which has work to overlap.
        return 1, max(lanes * (1 if len(list(root.body)) > 24 else 2), _lanes(root, target))
    if not isinstance(width, int):
        # A block's rows share the work of finding where each lane reads.
        return _SHARING_ROWS, lanes
    # In a tile that is a whole row, the borders are at known lanes.
    return 1, tiles_in(width, 16) * 16 if width <= 4 * lanes else lanes


def _transposing(root: GenericOp, target: CpuTarget) -> dict[str, int]:
    """A square of whole cache lines is fastest, but only a short body repays its code."""
    is_large = min(map(likely_count, loop_sizes(root)[-2:])) >= 32 and len(list(root.body)) <= 4
    is_large &= all(byte_width(argument.type) == 4 for argument in root.body.arguments)
    side = min(native_width(target), 16 if is_large else 8)
    return {
        "block_steps": BLOCK_ELEMENTS,
        "block_rows": 64 if side == 16 else 32,
        "block_columns": 64 if side == 16 else 256,
        "rows": side,
        "columns": side,
        "by_row": 0,
        "ends": 0,
    }


def _elementwise(root: GenericOp, anchor: GenericOp, target: CpuTarget) -> dict[str, int]:
    side, is_periodic = min(native_width(target), 8), lane_period(root) in _ODD_PERIODS
    if reads_transposed(root) and not is_periodic and likely_count(loop_sizes(root)[-2]) >= side:
        return _transposing(root, target)
    rows, columns = _elementwise_tile(root, target)
    return {
        "block_steps": BLOCK_ELEMENTS,
        "block_rows": max(rows, BLOCK_ELEMENTS // likely_count(*loop_sizes(root)[-1:])),
        "block_columns": _BLOCK_OF_PERIODS if is_periodic else BLOCK_ELEMENTS,
        "rows": rows,
        "columns": columns,
        "by_row": int(rows > 1),
        "ends": int(has_slow_masks(target) and has_borders(root)),
    }


def _are_dot_products(root: GenericOp, anchor: GenericOp) -> bool:
    """Whether a kernel multiplies each row of one matrix by each of another, and little else."""
    loops, maps = anchor.parallel_loops[-2:], [map for _, map in read_inputs(anchor)]
    if len(maps) != 2 or len(loops) != 2 or len(anchor.reduction_loops) != 1:
        return False
    if root is not anchor and (root.reduction_loops or anchor.results[0] not in root.inputs):
        return False
    shared = sorted([loop for loop in loops if loop not in map.used_dims] for map in maps)
    return shared == [loops[:1], loops[1:]] and fusable_loops(root) == root.parallel_loops


def _reduction(root: GenericOp, anchor: GenericOp, target: CpuTarget) -> dict[str, int]:
    along = reduces_along_memory(anchor) or not fusable_loops(root) or not anchor.reduction_loops
    sizes = loop_sizes(anchor)
    length = likely_count(*[sizes[loop] for loop in anchor.reduction_loops] or sizes[-1:])
    if along and _are_dot_products(root, anchor):
        return {"lanes": 2, "block_rows": 32, "columns": native_width(target)}
    is_long = target.vector_registers > 16 and (length >= _LONG_ROW or not anchor.parallel_loops)
    return {
        "lanes": 0 if along else 1,
        "block_rows": 256 if along else max(64, BLOCK_ELEMENTS // length),
        "block_steps": BLOCK_ELEMENTS,
        # More vectors hide more latency, but leave a longer remainder.
        "columns": native_width(target) * (4 if along and is_long else 2),
    }


def _winograd(root: GenericOp, anchor: GenericOp, target: CpuTarget) -> dict[str, int]:
    return {"block_tiles": 4, "channels": 64, "columns": native_width(target)}


def _plain(root: GenericOp, anchor: GenericOp, target: CpuTarget) -> dict[str, int]:
    return {"block_rows": 16}


_MODELS: Mapping[KernelFamily, Callable[[GenericOp, GenericOp, CpuTarget], dict[str, int]]] = {
    "elementwise": _elementwise,
    "reduction": _reduction,
    "winograd": _winograd,
    "plain": _plain,
}
