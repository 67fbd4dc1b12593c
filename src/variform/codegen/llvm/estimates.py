"""The arithmetic that the CPU's cost models share."""

from math import prod

from variform.codegen.llvm.targets import CpuTarget
from variform.ir.expressions import Size, estimate
from variform.transforms.kernel.tile_sizes import for_one_item

# Elements in a workgroup of a kernel that is bound by memory.
BLOCK_ELEMENTS = 4096


def native_width(target: CpuTarget) -> int:
    """Lanes in a hardware vector of 32-bit elements. Wider elements take two registers."""
    return target.vector_bytes // 4


def has_slow_masks(target: CpuTarget) -> bool:
    """Without mask registers, borders cost more than the code of versions that avoid them."""
    return target.vector_bytes < 64


def likely_count(*sizes: Size) -> int:
    """The likely product of some loops' sizes."""
    return prod(max(estimate(for_one_item(size)), 1) for size in sizes)


def tiles_in(extent: int, tile: int) -> int:
    return -(-extent // tile)


def even_share(extent: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover an extent."""
    return tiles_in(extent, tiles_in(extent, max(most, 1)))
