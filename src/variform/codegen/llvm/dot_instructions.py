"""The instructions that multiply narrow numbers and add the products into 32-bit lanes."""

from collections.abc import Collection
from typing import Literal, NamedTuple


class DotInstruction(NamedTuple):
    """Those on 16-bit integers only add pairs of products. The others add to a running total."""

    feature: str
    lanes: int
    factors: Literal["u8*s8", "s8*s8", "s16*s16", "bf16*bf16"]
    intrinsic: str
    # Multiplies pairs of bytes into 16 bits. It saturates, so the weights must rule that out.
    for_small_pairs: str | None = None


# Best first.
_TABLE = (
    DotInstruction("avx512vnni", 16, "u8*s8", "llvm.x86.avx512.vpdpbusd.512"),
    DotInstruction("avx512vnni", 8, "u8*s8", "llvm.x86.avx512.vpdpbusd.256"),
    DotInstruction("avx512vnni", 4, "u8*s8", "llvm.x86.avx512.vpdpbusd.128"),
    DotInstruction("avxvnni", 8, "u8*s8", "llvm.x86.avx512.vpdpbusd.256"),
    DotInstruction("avxvnni", 4, "u8*s8", "llvm.x86.avx512.vpdpbusd.128"),
    DotInstruction("i8mm", 4, "u8*s8", "llvm.aarch64.neon.usdot.v4i32.v16i8"),
    DotInstruction("dotprod", 4, "s8*s8", "llvm.aarch64.neon.sdot.v4i32.v16i8"),
    DotInstruction(
        "avx512bw", 16, "s16*s16", "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"
    ),
    DotInstruction("avx2", 8, "s16*s16", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
    DotInstruction(
        "ssse3", 4, "s16*s16", "llvm.x86.sse2.pmadd.wd", "llvm.x86.ssse3.pmadd.ub.sw.128"
    ),
    DotInstruction("simd128", 4, "s16*s16", "llvm.wasm.dot"),
    DotInstruction("avx512bf16", 16, "bf16*bf16", "llvm.x86.avx512bf16.dpbf16ps.512"),
    DotInstruction("avx512bf16", 8, "bf16*bf16", "llvm.x86.avx512bf16.dpbf16ps.256"),
    DotInstruction("avx512bf16", 4, "bf16*bf16", "llvm.x86.avx512bf16.dpbf16ps.128"),
    DotInstruction("bf16", 4, "bf16*bf16", "llvm.aarch64.neon.bfdot.v4f32.v8bf16"),
)


def dot_instructions(features: Collection[str], of_bf16: bool = False) -> list[DotInstruction]:
    """Those that a target has for integers, or else for bf16, best first."""
    rows = (each for each in _TABLE if each.feature in features)
    return [each for each in rows if (each.factors == "bf16*bf16") == of_bf16]
