"""Deciding a kernel's family and roles, as it is outlined. Later phases only read them."""

from collections.abc import Collection

from variform.dialects import flow, nn
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp, IndexOp
from variform.ir.affine import AffineMap, dims_in
from variform.ir.expressions import terms_of
from variform.transforms.kernel.families import reduces_along_memory
from variform.transforms.kernel.preparing import prepare_kernel, sharing_loops
from variform.transforms.kernel.structure import read_inputs
from variform.transforms.kernel.tiling import fusable_loops
from variform.transforms.kernel.vectorizing import is_vectorizable
from variform.transforms.kernel.word_products import group_into_words


def classify(
    kernel: FuncOp,
    for_gpu: bool,
    stated: flow.KernelFamily | None = None,
    packed: bool = False,
    proved: Collection[flow.Role] = (),
) -> flow.KernelAttr:
    """`stated` and `packed` are what the passes that built the kernel said of it, and
    `proved` are the roles that follow from its weights.

    GPUs treat a convolution as any other contraction.
    """
    if kernel.find_all(flow.ProcedureOp):
        return flow.KernelAttr("procedure")
    # A family is a claim about the loops that its schedule will see.
    kernel = kernel.clone()
    prepare_kernel(kernel)
    group_into_words(kernel)
    ops = [op for op in kernel.entry if isinstance(op, GenericOp)]
    if not ops or not all(map(_has_regular_tiles, ops)):
        return flow.KernelAttr("plain")
    family = stated or _family(ops, for_gpu)
    products = len(kernel.find_all(nn.DotBytesOp))
    holds: dict[flow.Role, bool] = {
        "packed": packed,
        "bytes": products > 0,
        **dict.fromkeys(proved, products == 1),
        "codes": products > 1 or any(map(_decodes_weights, ops)),
        "bf16": bool(kernel.find_all(nn.DotBf16Op)),
    }
    return flow.KernelAttr(family, tuple(role for role in holds if holds[role]))


def _family(ops: list[GenericOp], for_gpu: bool) -> flow.KernelFamily:
    root, reducing = ops[-1], [op for op in ops if op.reduction_loops]
    if fusable_loops(root) != root.parallel_loops:
        return "reduction"
    if not reducing:
        return "elementwise"
    main = reducing[0]
    if len(reducing) > 1 or len(ops) > 2 or reduces_along_memory(main):
        return "reduction"
    if len(main.parallel_loops) != len(root.parallel_loops):
        return "reduction"
    windowed = any(_is_window(map, main) for _, map in read_inputs(main))
    over_pixels = windowed or len(sharing_loops(main)) > 1
    return "convolution" if over_pixels and not for_gpu else "contraction"


def _decodes_weights(op: GenericOp) -> bool:
    """Whether a product reads codes and scales along its lanes, and picks bits by position."""
    if not op.reduction_loops or not op.parallel_loops or not op.find_all(IndexOp):
        return False
    by_lane = [op.parallel_loops[-1] in map.used_dims for _, map in read_inputs(op)]
    return sum(by_lane) > 1 and not all(by_lane)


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
