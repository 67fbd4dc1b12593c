"""What the GPU's Transform ops do, for one target."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from variform.codegen.spirv.alignment import merge_neighbouring_loads
from variform.codegen.spirv.conversion.groups import SUBGROUP_REDUCTIONS
from variform.codegen.spirv.features import scalar_types
from variform.codegen.spirv.targets import SUBGROUP_ARITHMETIC, VulkanTarget
from variform.dialects import gpu, scf
from variform.dialects.func import FuncOp
from variform.dialects.transform import gpu as gpu_steps
from variform.ir.attributes import UNIT
from variform.ir.core import Operation
from variform.ir.types import I64
from variform.transforms.gpu.mapping import map_to_threads, map_to_workgroups, workgroup_loop
from variform.transforms.gpu.matrices import MatrixUnit
from variform.transforms.gpu.recomputing import recompute_producers
from variform.transforms.gpu.reducing import (
    Accumulation,
    WorkgroupReducer,
    reduce_along_z,
    share_iterations,
)
from variform.transforms.gpu.staging import LANES
from variform.transforms.gpu.tiles import Tiling, map_to_tiles
from variform.transforms.kernel.in_place import update_in_place
from variform.transforms.kernel.lowering import lower_kernel
from variform.transforms.kernel.structure import Inapplicable
from variform.transforms.schedule.state import Payload, State
from variform.transforms.schedule.steps import STEPS, Step, payload_of

_LOWERED = "gpu.kernel"

# Takes a kernel, the target, and the numbers that the op gives.
_KernelStep = Callable[[FuncOp, VulkanTarget, Sequence[int]], None]


def steps_for(target: VulkanTarget) -> Mapping[type[Operation], Step]:
    def run(apply: _KernelStep, op: gpu_steps.KernelStepOp, state: State) -> Sequence[Payload]:
        given = op.threads if isinstance(op, gpu_steps.MappingOp) else op.operands[1:]
        numbers = [state.integer(number, op) for number in given]
        for kernel in payload_of(state, op.kernel, FuncOp):
            apply(kernel, target, numbers)
        return []

    own = {kind: partial(run, apply) for kind, apply in _KERNEL_STEPS.items()}
    return {**STEPS, **own, gpu_steps.DealToThreadsOp: _deal_to_threads}


def _deal_to_threads(op: gpu_steps.DealToThreadsOp, state: State) -> Sequence[Payload]:
    for loop in payload_of(state, op.loops, scf.ForOp):
        loop.attributes[gpu.DEALT] = UNIT
    return []


def finish_mapping(kernel: FuncOp, target: VulkanTarget) -> None:
    """Does the steps that a schedule left out."""
    if gpu.BLOCK_SIZE not in kernel.attributes:
        _map_to_threads(kernel, target, [64])


def _lower(kernel: FuncOp, target: VulkanTarget, numbers: Sequence[int] = ()) -> None:
    if _LOWERED in kernel.attributes:
        return
    # An emulated 64-bit integer is itself a vector.
    has_word_pairs = I64 in scalar_types(kernel) and "Int64" not in target.capabilities
    # A thread that is dealt some columns has all their rows, so those lie together.
    is_dealt = any(gpu.DEALT in loop.attributes for loop in kernel.find_all(scf.ForOp))
    lowered = lower_kernel(kernel, 1 if has_word_pairs else LANES, column_major=is_dealt)
    merge_neighbouring_loads(lowered)
    # The script holds a handle to this op, so it takes the new body.
    kernel.body.blocks.clear()
    kernel.body.add_block(lowered.entry)
    kernel.function_type = lowered.function_type
    kernel.attributes[_LOWERED] = UNIT


def _check_threads(threads: Sequence[int], most_axes: int) -> None:
    if not 1 <= len(threads) <= most_axes or 0 in threads:
        raise Inapplicable(f"it takes 1 to {most_axes} thread counts, none of them 0")


def _map_to_threads(kernel: FuncOp, target: VulkanTarget, threads: Sequence[int]) -> None:
    _check_threads(threads, len(gpu.AXES))
    _lower(kernel, target)
    map_to_threads(kernel, *threads)


def _map_to_workgroups(kernel: FuncOp, target: VulkanTarget, threads: Sequence[int]) -> None:
    _check_threads(threads, 1)
    _lower(kernel, target)
    kinds = SUBGROUP_REDUCTIONS if SUBGROUP_ARITHMETIC in target.capabilities else ()
    room = target.limits.max_compute_shared_memory_size // 2
    map_to_workgroups(kernel, threads[0], WorkgroupReducer(kinds), room)


def _main_accumulation(kernel: FuncOp) -> Accumulation | None:
    """The first reduction that every thread of a workgroup reaches."""
    loop = next((op for op in workgroup_loop(kernel).body if isinstance(op, scf.ForOp)), None)
    return None if loop is None else Accumulation.of(loop)


def _share_reduction(kernel: FuncOp, target: VulkanTarget, numbers: Sequence[int]) -> None:
    accumulation = _main_accumulation(kernel)
    if accumulation is not None and gpu.block_size(kernel)[2] > 1:
        accumulation.make_partial("z", reduce_along_z)
        share_iterations(accumulation.loops[-1], "z")


def _map_to_tiles(
    kernel: FuncOp, target: VulkanTarget, numbers: Sequence[int], unit: MatrixUnit | None = None
) -> None:
    if min(numbers) < 1:
        raise Inapplicable("its tile, its threads and its steps must each be at least 1")
    rows, columns, x, y, z, steps = numbers
    if x * y * z > (most := target.limits.max_compute_workgroup_invocations):
        raise Inapplicable(f"it needs {x * y * z:,} threads, and the target has {most:,}")
    _lower(kernel, target)
    map_to_tiles(kernel, Tiling(rows, -(-columns // LANES), x, y, z, steps), unit)


def _map_to_matrix_units(kernel: FuncOp, target: VulkanTarget, numbers: Sequence[int]) -> None:
    if target.matrix_unit is None:
        raise Inapplicable("the target has no matrix units, or may not round these operands to f16")
    _map_to_tiles(kernel, target, numbers, target.matrix_unit)


_KERNEL_STEPS: Mapping[type[Operation], _KernelStep] = {
    gpu_steps.RecomputeProducersOp: lambda kernel, *_: recompute_producers(kernel),
    gpu_steps.UpdateInPlaceOp: lambda kernel, *_: update_in_place(kernel),
    gpu_steps.LowerToLoopsOp: _lower,
    gpu_steps.MapToThreadsOp: _map_to_threads,
    gpu_steps.MapToWorkgroupsOp: _map_to_workgroups,
    gpu_steps.ShareReductionOp: _share_reduction,
    gpu_steps.MapToTilesOp: _map_to_tiles,
    gpu_steps.MapToMatrixUnitsOp: _map_to_matrix_units,
}
