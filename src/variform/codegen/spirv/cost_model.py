"""The values that the Vulkan schedules' choices take when nobody has tuned them."""

from typing import NamedTuple

from variform.codegen.spirv.targets import VulkanTarget
from variform.dialects import tensor
from variform.dialects.flow import Role
from variform.dialects.interfaces import DestinationStyle
from variform.dialects.linalg import FillOp, GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.core import Block, Value
from variform.ir.expressions import TYPICAL_SIZE, Size, estimate, product
from variform.ir.types import byte_width
from variform.transforms.gpu.matrices import MatrixUnit
from variform.transforms.gpu.staging import LANES
from variform.transforms.kernel.families import Classification, reduces_along_memory
from variform.transforms.kernel.preparing import sharing_loops
from variform.transforms.kernel.structure import read_inputs
from variform.transforms.kernel.tile_sizes import for_one_item
from variform.transforms.kernel.tiling import fusable_loops
from variform.transforms.kernel.vectorizing import can_reduce_in_lanes

# A dynamic batch is smaller than other dynamic sizes.
_TYPICAL_BATCH = 2
# Threads that keep a large GPU busy, and a small device.
_WIDE_THREADS = 1 << 15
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
        )

    @property
    def outputs(self) -> int:
        return self.batch * self.lines * _estimate(self.rows) * _estimate(self.columns)

    @property
    def unroll(self) -> int:
        """Divides a nested reduction's inner loop: threads can't share one that has a remainder."""
        if self.takes_runs:
            return 1
        if not self.is_nested or self.run % LANES == 0:
            return LANES
        return self.run if self.run in (2, 3, 5, 7) and isinstance(self.run, int) else 1

    def fitting_rows(self, most: int) -> int:
        """The tile height with the least cost: each tile pays for its rows, and for its loads."""
        if not isinstance(self.rows, int):
            return most
        extent = max(self.rows, 1)
        heights = [height for height in (1, 2, 3, 4, 6, 7, 8, 14, 16) if height <= most]
        return min(heights, key=lambda height: -(-extent // height) * (height + most / 2))

    def fitting_columns(self, most: int) -> int:
        return _power_of_two(_estimate(self.columns), most) if _estimate(self.columns) > 2 else 1


def _contraction(shape: _ThreadProduct, target: VulkanTarget) -> dict[str, int]:
    tall_enough = shape.lines * _estimate(shape.rows) >= 16 and _estimate(shape.columns) >= 16
    if target.matrix_unit and shape.is_outer_product and shape.unroll == LANES and tall_enough:
        return _on_matrix_units(shape, target.matrix_unit)
    if shape.element_bytes > 4 or shape.takes_runs or not shape.is_outer_product:
        most_rows, most_columns = 2, 4
    elif not target.is_wide or shape.outputs >= 1 << 20:
        most_rows, most_columns = 8, 8
    else:
        most_rows, most_columns = 4, 4
    rows, columns = shape.fitting_rows(most_rows), shape.fitting_columns(most_columns)
    row_tiles = shape.lines * -(-_estimate(shape.rows) // rows)
    column_tiles = -(-_estimate(shape.columns) // columns)
    tiles = shape.batch * row_tiles * column_tiles

    threads = 128 if target.is_wide else 64
    wanted = _WIDE_THREADS if target.is_wide else _NARROW_THREADS
    steps = _estimate(shape.run) // shape.unroll
    # Partial results meet in shared memory.
    has_room = 128 * rows * columns * max(shape.element_bytes, 4) <= 16384
    depth = _power_of_two(wanted / tiles, min(steps // 2, threads // 4) if has_room else 1)
    x = _power_of_two(column_tiles, min(8, threads // depth))
    y = _power_of_two(row_tiles, threads // depth // x)
    x = _power_of_two(column_tiles * shape.batch, threads // depth // y)
    is_staged = target.is_wide and shape.is_outer_product and depth == 1 and steps >= 8
    return {
        "rows": rows,
        "columns": columns,
        "unroll": shape.unroll,
        "column_threads": x,
        "row_threads": y,
        "depth_threads": depth,
        "staged_steps": 4 if is_staged and max(x, y) <= 16 and shape.unroll <= LANES else 0,
        "matrix_units": 0,
    }


def _matrix_vector(shape: _ThreadProduct, target: VulkanTarget) -> dict[str, int]:
    threads, wanted = (128, _WIDE_THREADS) if target.is_wide else (64, _NARROW_THREADS)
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


def _on_matrix_units(shape: _ThreadProduct, unit: MatrixUnit) -> dict[str, int]:
    """A workgroup's tile is four of the unit's each way, and two deep."""
    x, y = 8, 16
    return {
        "rows": min(4 * unit.rows // y, 4 if shape.fitting_rows(4) > 2 else 2),
        "columns": 4 * unit.columns // x,
        "unroll": LANES,
        "column_threads": x,
        "row_threads": y,
        "depth_threads": 1,
        "staged_steps": 2 * unit.depth // LANES,
        "matrix_units": 1,
    }
