"""The values that the Vulkan schedules' choices take when nobody has tuned them."""

from typing import NamedTuple

from variform.codegen.spirv.targets import VulkanTarget
from variform.codegen.spirv.tile_model import StagedProduct, best_tile
from variform.dialects import tensor
from variform.dialects.flow import Role
from variform.dialects.interfaces import DestinationStyle
from variform.dialects.linalg import FillOp, GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.core import Block, Value
from variform.ir.expressions import TYPICAL_SIZE, Size, estimate, product
from variform.ir.types import byte_width
from variform.transforms.gpu.staging import LANES
from variform.transforms.kernel.families import Classification, reduces_along_memory
from variform.transforms.kernel.preparing import sharing_loops
from variform.transforms.kernel.structure import read_inputs
from variform.transforms.kernel.tile_sizes import for_one_item
from variform.transforms.kernel.tiling import fusable_loops
from variform.transforms.kernel.vectorizing import can_reduce_in_lanes

# A dynamic batch is smaller than other dynamic sizes.
_TYPICAL_BATCH = 2
# A tile is chosen for dynamic sizes both typical and large.
_LARGE_SIZE = 1024
# Threads that keep a large GPU busy, a phone's, and a device in software.
_WIDE_THREADS = 1 << 15
_SMALL_THREADS = 1 << 12
_NARROW_THREADS = 64


def choose(kernel: Classification, target: VulkanTarget) -> tuple[str, dict[str, int]]:
    """The name of a schedule, and its choices."""
    root, anchor = kernel.root, kernel.anchor
    if root is None or anchor is None or kernel.family == "plain":
        return "plain", {"threads": 64}
    if kernel.family == "elementwise":
        return "elementwise", {"columns": _columns(root, -1), "threads": 128}
    if kernel.family == "reduction":
        return "reduction", _reduction(root, anchor, target)
    shape = _ThreadProduct.of(anchor, kernel.roles)
    has_few_rows = "few_rows" in kernel.roles or shape.rows == shape.lines == 1
    if kernel.family == "attention":
        return "attention", _attention(shape, has_few_rows, target)
    if has_few_rows and shape.is_outer_product:
        return "matrix_vector", _matrix_vector(shape, target)
    return "contraction", _contraction(shape, target)


def _estimate(size: Size, unknown: int = TYPICAL_SIZE) -> int:
    return max(estimate(size, unknown), 1)


def _power_of_two(least: float, most: int) -> int:
    """The smallest power of two that reaches `least`, or else the largest within `most`."""
    power = 1
    while power < least and 2 * power <= most:
        power *= 2
    return power


def _columns(op: GenericOp, loop: int) -> int:
    """A vector if that divides the loop; else one element, since neighbouring threads coalesce."""
    sizes = loop_sizes(op)
    return LANES if sizes and sizes[loop] % LANES == 0 else 1


def _reduction(root: GenericOp, anchor: GenericOp, target: VulkanTarget) -> dict[str, int]:
    assert root.block is not None
    reducing = [op for op in root.block if isinstance(op, GenericOp) and op.reduction_loops]
    row_loops = fusable_loops(root)
    rows = product(loop_sizes(root)[loop] for loop in row_loops)
    length = product(loop_sizes(anchor)[loop] for loop in anchor.reduction_loops)
    can_regroup = all(map(can_reduce_in_lanes, reducing))
    along = reduces_along_memory(anchor) and can_regroup
    columns = _columns(anchor, -1) if along else 1
    pieces = _estimate(length) // columns
    is_long = not isinstance(length, int) or pieces > 1024
    has_few_rows = isinstance(rows, int) and rows < _NARROW_THREADS
    if not can_regroup or _reads_its_results(root.block):
        is_shared = False
    elif target.is_wide:
        is_shared = pieces >= 16 and (along or _estimate(rows) < 1024)
    else:
        is_shared = (is_long and has_few_rows) or pieces > 8192
    most = target.limits.max_compute_workgroup_invocations
    threads = most if is_long and has_few_rows else max(32, _power_of_two(pieces / 2, most))
    return {
        "columns": columns,
        "row_per_workgroup": is_shared,
        "threads": threads if is_shared else 32,
    }


def _reads_its_results(kernel: Block) -> bool:
    """Whether a kernel reads a buffer that it writes. Threads that shared a row would then race."""
    in_results: set[Value] = set(kernel.terminator.operands)
    for op in reversed(kernel):
        if isinstance(op, tensor.InsertSliceOp) and op.result in in_results:
            in_results.add(op.source)
        if isinstance(op, DestinationStyle):
            updated = zip(op.results, op.destinations, strict=True)
            in_results.update(old for new, old in updated if new in in_results)
    return any(
        argument.users and operand in in_results and not isinstance(operand.producer, FillOp)
        for op in kernel
        if isinstance(op, GenericOp)
        for operand, argument in zip(op.operands, op.body.arguments, strict=True)
    )


class _ThreadProduct(NamedTuple):
    """A contraction as threads see it. `rows` is the loop that a register tile can share loads
    along, and `lines` are the other such loops. `run` is the innermost reduction loop."""

    batch: int
    lines: int
    rows: Size
    columns: Size
    depth: int
    run: Size
    is_nested: bool
    # Whether one operand is the same along the columns, as in a matrix product.
    is_outer_product: bool
    element_bytes: int
    # Whether one step takes a whole run of weights in bytes or nibbles.
    takes_runs: bool
    # Whether it takes two bf16 numbers.
    takes_pairs: bool

    @staticmethod
    def of(op: GenericOp, roles: tuple[Role, ...]) -> "_ThreadProduct":
        sizes, parallel = list(map(for_one_item, loop_sizes(op))), op.parallel_loops
        lane = parallel[-1] if parallel else None
        sharing = sharing_loops(op)
        shared = [sizes[loop] for loop in sharing] or [1]
        batch = product(sizes[loop] for loop in parallel[:-1] if loop not in sharing)
        return _ThreadProduct(
            batch=_estimate(batch, _TYPICAL_BATCH),
            lines=_estimate(product(shared[:-1]), _TYPICAL_BATCH),
            rows=shared[-1],
            columns=1 if lane is None else sizes[lane],
            depth=_estimate(product(sizes[loop] for loop in op.reduction_loops)),
            run=sizes[op.reduction_loops[-1]],
            is_nested=len(op.reduction_loops) > 1,
            is_outer_product=any(lane not in map.used_dims for _, map in read_inputs(op)),
            element_bytes=max(byte_width(argument.type) for argument in op.body.arguments),
            takes_runs={"bytes", "codes"} <= {*roles},
            takes_pairs="bf16" in roles,
        )

    @property
    def unroll(self) -> int:
        """Divides a nested reduction's inner loop: threads can't share one that has a remainder."""
        if self.takes_runs:
            return 1
        if self.takes_pairs:
            return 2 if self.run % 2 == 0 else 1
        if not self.is_nested or self.run % LANES == 0:
            return LANES
        return self.run if self.run in (2, 3, 5, 7) and isinstance(self.run, int) else 1

    def staged(self, unknown: int) -> StagedProduct:
        rows, columns = self.lines * _estimate(self.rows, unknown), _estimate(self.columns, unknown)
        depth = self.depth // _estimate(self.run) * _estimate(self.run, unknown)
        words = self.unroll * (1 + self.takes_pairs)
        # A run is eight words with a scale, and on one side a sum.
        step = (10, 9, 12) if self.takes_runs else (words,) * 3
        return StagedProduct(self.batch, rows, columns, depth // self.unroll, *step)

    @property
    def is_worth_staging(self) -> bool:
        usual = self.staged(TYPICAL_SIZE)
        is_large = min(usual.rows, usual.columns) >= 16 and usual.steps >= 4
        return is_large and self.is_outer_product and self.element_bytes <= 4

    def fitting_rows(self, most: int) -> int:
        """The tile height with the least cost: each tile pays for its rows, and for its loads."""
        if not isinstance(self.rows, int):
            return most
        extent = max(self.rows, 1)
        heights = [height for height in (1, 2, 3, 4, 6, 7, 8, 14, 16) if height <= most]
        return min(heights, key=lambda height: -(-extent // height) * (height + most / 2))

    def fitting_columns(self, most: int) -> int:
        return _power_of_two(_estimate(self.columns), most) if _estimate(self.columns) > 2 else 1


def _threads(target: VulkanTarget) -> tuple[int, int]:
    """Those of a workgroup, and those that keep the device busy."""
    if target.is_wide:
        return 128, _WIDE_THREADS
    return 64, _SMALL_THREADS if target.is_small else _NARROW_THREADS


def _contraction(shape: _ThreadProduct, target: VulkanTarget) -> dict[str, int]:
    unit = target.matrix_unit if shape.unroll == LANES else None
    if (target.is_wide or unit) and shape.is_worth_staging:
        tile = best_tile([shape.staged(TYPICAL_SIZE), shape.staged(_LARGE_SIZE)], unit)._asdict()
        return {**tile, "unroll": shape.unroll, "staging": 1, "matrix_units": int(bool(unit))}
    if shape.element_bytes > 4 or shape.takes_runs or not shape.is_outer_product:
        most_rows, most_columns = 2, 4
    else:
        most_rows, most_columns = (4, 4) if target.is_wide or target.is_small else (8, 8)
    rows, columns = shape.fitting_rows(most_rows), shape.fitting_columns(most_columns)
    row_tiles = shape.lines * -(-_estimate(shape.rows) // rows)
    column_tiles = -(-_estimate(shape.columns) // columns)
    tiles = shape.batch * row_tiles * column_tiles

    threads, wanted = _threads(target)
    # SwiftShader runs the largest tile faster in two steps than in four.
    unroll = 2 if shape.unroll == LANES and rows * columns >= 64 else shape.unroll
    steps = _estimate(shape.run) // unroll
    # Partial results meet in shared memory.
    has_room = 128 * rows * columns * max(shape.element_bytes, 4) <= 16384
    depth = _power_of_two(wanted / tiles, min(steps // 2, threads // 4) if has_room else 1)
    x = _power_of_two(column_tiles, min(8, threads // depth))
    y = _power_of_two(row_tiles, threads // depth // x)
    x = _power_of_two(column_tiles * shape.batch, threads // depth // y)
    return {
        "rows": rows,
        "columns": columns,
        "unroll": unroll,
        "column_threads": x,
        "row_threads": y,
        "depth_threads": depth,
        "staging": 0,
    }


def _matrix_vector(shape: _ThreadProduct, target: VulkanTarget) -> dict[str, int]:
    threads, wanted = _threads(target)
    columns = shape.fitting_columns(LANES)
    tiles = shape.batch * -(-_estimate(shape.columns) // columns)
    # At least a panel of weights lies side by side, so that whole lines are fetched.
    depth = _power_of_two(wanted / tiles, min(_estimate(shape.run) // shape.unroll, threads // 4))
    return {
        "columns": columns,
        "unroll": shape.unroll,
        "column_threads": _power_of_two(tiles, threads // depth),
        "depth_threads": depth,
    }


def _attention(second: _ThreadProduct, has_few_rows: bool, target: VulkanTarget) -> dict[str, int]:
    """The second product sums over the entries, and its columns are the features."""
    features, is_aligned = _estimate(second.columns), second.run % LANES == 0
    entries = LANES if is_aligned or not target.is_wide else 1
    if has_few_rows:
        most = target.limits.max_compute_workgroup_invocations if target.is_wide else 16
        threads = max(_power_of_two(_estimate(second.run, 1024) / entries, most), 8)
        choices = 1, _power_of_two(features, 16), threads
    else:
        threads = 32 if target.is_wide else 8
        rows = _power_of_two(_estimate(second.rows), 8)
        choices = rows, _power_of_two(features / threads, 8), threads
    named = dict(zip(("rows", "features", "threads"), choices, strict=True))
    return {**named, "entries": entries, "share_sums": has_few_rows}
