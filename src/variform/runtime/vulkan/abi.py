"""How the driver calls a kernel. The SPIR-V back end follows the same rules.

Push constants hold the number of the dispatch's first workgroup, then the kernel's sizes.
Descriptor i is binding i. A kernel may also have a *parameter block*, in the descriptor after
its bindings. The *addressed form* of a kernel has only that descriptor, and finds its bindings
by their device addresses. Bindings beyond the dispatch's own are all one buffer of scratch memory,
in which a workgroup's part follows from its number within the Vulkan command.

The words of a parameter block are: a status, the sizes that push constants have no room for,
and in the addressed form, from an even word on, a low and a high word for each binding.
"""

from typing import NamedTuple

# SPIR-V up to 1.3, which Vulkan 1.1 takes.
FORMAT = "vulkan-spirv"
ENTRY_POINT = "main"

# Query categories.
CAPABILITY, EXTENSION, PROPERTY = "spirv.capability", "spirv.extension", "vulkan"

# Every device has room for 128 bytes.
PUSH_CONSTANT_WORDS = 32
PUSHED_SIZES = PUSH_CONSTANT_WORDS - 1

# The status is 0, a guard's code, or this if the device cut a loop short.
LOOP_CUT_SHORT = 0x7FFF_FFFF


class Export(NamedTuple):
    """What a module's manifest says about a kernel. Code is a start and a stop, in bytes."""

    code: tuple[int, int]
    addressed_code: tuple[int, int] | None
    # For each binding: whether the kernel writes it, and the most bytes that it can index.
    writes: list[bool]
    capacities: list[int]
    has_parameter_block: bool
    needs_full_subgroups: bool
    # The size of those, or 0 for the device's usual one.
    subgroup_size: int = 0


def first_address(size_count: int) -> int:
    """Where a parameter block's addresses start, in pairs of words."""
    return 1 + max(size_count - PUSHED_SIZES, 0) // 2


def matrix_key(rows: int, columns: int, depth: int, subgroup_size: int, of_bytes: bool) -> str:
    """Names a cooperative product of f16 matrices into f32, or of signed bytes into i32.

    A kernel that has one is loaded so that its conversions to f16 round to the nearest.
    """
    return f"{'byte_' * of_bytes}matrix_{rows}x{columns}x{depth}_subgroup_{subgroup_size}"
