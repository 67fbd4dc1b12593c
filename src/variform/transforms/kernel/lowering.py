"""What follows a kernel's schedule on every device."""

from variform.dialects.func import FuncOp
from variform.dialects.linalg import REDUCTION, FillOp, GenericOp
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.bufferizing import bufferize
from variform.transforms.kernel.structure import generalize_fill
from variform.transforms.kernel.tiling import tile
from variform.transforms.kernel.unrolling import unroll_tiles
from variform.transforms.kernel.vectorizing import vectorize


def lower_kernel(
    kernel: FuncOp, native_width: int, hoists: bool = False, column_major: bool = False
) -> FuncOp:
    """A scheduled kernel as a new function on flat buffers and hardware vectors."""
    scalarize_remaining(kernel)
    return unroll_tiles(bufferize(kernel, column_major), native_width, hoists)


def scalarize_remaining(kernel: FuncOp) -> None:
    """Makes plain loops of the structured ops that a schedule left."""
    for op in kernel.find_all(GenericOp):
        _scalarize(op)
    eliminate_dead_code(kernel)
    if fills := kernel.find_all(FillOp):
        for fill in fills:
            _scalarize(generalize_fill(fill))
        eliminate_dead_code(kernel)


def _scalarize(op: GenericOp) -> None:
    written = {loop for map in op.output_maps for loop in map.used_dims}
    sizes = [
        int(kind != REDUCTION or loop in written) for loop, kind in enumerate(op.iterator_types)
    ]
    vectorize(tile(op, sizes).tiled)
