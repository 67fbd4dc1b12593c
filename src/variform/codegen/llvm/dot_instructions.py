"""The instructions that multiply small integers and add the products into 32-bit lanes."""

from collections.abc import Collection
from typing import Literal, NamedTuple


class DotInstruction(NamedTuple):
    """Those on bytes add to a running total. Those on 16 bits only add pairs of products."""

    feature: str
    lanes: int
    factors: Literal["u8*s8", "s8*s8", "s16*s16"]
    intrinsic: str


# Best first. Each is exact: x86's `pmaddubsw` is left out because it saturates.
_TABLE = (
    DotInstruction("avx512vnni", 16, "u8*s8", "llvm.x86.avx512.vpdpbusd.512"),
    DotInstruction("avx512vnni", 8, "u8*s8", "llvm.x86.avx512.vpdpbusd.256"),
    DotInstruction("avx512vnni", 4, "u8*s8", "llvm.x86.avx512.vpdpbusd.128"),
    DotInstruction("dotprod", 4, "s8*s8", "llvm.aarch64.neon.sdot.v4i32.v16i8"),
    DotInstruction("avx512bw", 16, "s16*s16", "llvm.x86.avx512.pmaddw.d.512"),
    DotInstruction("avx2", 8, "s16*s16", "llvm.x86.avx2.pmadd.wd"),
    DotInstruction("sse3", 4, "s16*s16", "llvm.x86.sse2.pmadd.wd"),
)


def dot_instructions(features: Collection[str]) -> list[DotInstruction]:
    """Those that a target has, best first."""
    return [each for each in _TABLE if each.feature in features]
