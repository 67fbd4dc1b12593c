"""The CPUs that Variform builds code for. A variant's condition follows from its row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from variform.codegen.llvm.dot_instructions import dot_instructions
from variform.dialects.arith import Elementwise
from variform.dialects.func import FuncOp
from variform.ir.types import FloatType
from variform.transforms.kernel.word_products import has_bf16_product, has_byte_product


@dataclass(frozen=True)
class CpuTarget:
    """One kind of CPU. `features` has LLVM's names, which are also the device's query keys."""

    name: str
    triple: str
    features: tuple[str, ...]
    vector_bytes: int
    vector_registers: int
    has_fma: bool

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def is_wasm(self) -> bool:
        return self.architecture == "wasm32"

    @property
    def multiplies_bytes(self) -> bool:
        return any(each.factors != "s16*s16" for each in dot_instructions(self.features))

    @property
    def multiplies_pairs(self) -> bool:
        return any(each.for_small_pairs for each in dot_instructions(self.features))

    @property
    def multiplies_bf16(self) -> bool:
        return bool(dot_instructions(self.features, of_bf16=True))

    def with_features(self, features: tuple[str, ...]) -> "CpuTarget":
        name = "+".join((self.name, *features))
        has_fma = self.has_fma or "relaxed-simd" in features
        return replace(self, name=name, features=(*self.features, *features), has_fma=has_fma)

    def with_instructions_of(self, other: "CpuTarget") -> "CpuTarget":
        """This target's schedules in another's instructions, to test them without the hardware."""
        name = f"{self.name}-on-{other.name}"
        return replace(self, name=name, triple=other.triple, features=other.features)


class OptionalFeature(NamedTuple):
    """A feature that only some CPUs of a target have, and the kernels whose code it changes."""

    name: str
    target: str
    helps: Callable[[FuncOp], bool]
    # Another that every CPU with this one has.
    needs: str | None = None


_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"
_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Best first: a machine takes the first one that it can run.
CPU_TARGETS = {
    target.name: target
    for target in (
        CpuTarget("x86-64-v4", _X86, _V4, 64, 32, has_fma=True),
        CpuTarget("x86-64-v3", _X86, _V3, 32, 16, has_fma=True),
        CpuTarget("x86-64-v2", _X86, _V2, 16, 16, has_fma=False),
        CpuTarget("aarch64", _ARM, ("neon",), 16, 32, has_fma=True),
    )
}
# Built only when it is named. Engines on x86 keep one of its 16 registers for themselves.
WEB = CpuTarget("web", "wasm32-unknown-unknown", ("simd128",), 16, 15, has_fma=False)
ALL_TARGETS = {**CPU_TARGETS, WEB.name: WEB}


def plainest_target(architecture: str) -> CpuTarget:
    return [each for each in ALL_TARGETS.values() if each.architecture == architecture][-1]


def _computes_floats(kernel: FuncOp) -> bool:
    operands = (value for op in kernel.find_all(Elementwise) for value in op.operands)
    return any(isinstance(value.type, FloatType) for value in operands)


# These change the executor, and no kernel. With `atomics`, threads share its memory.
EXECUTOR_FEATURES = ("atomics",)

# Best first. A module gets a variant for each combination that its kernels have a use for.
OPTIONAL_FEATURES = (
    OptionalFeature("avx512vnni", "x86-64-v4", has_byte_product),
    OptionalFeature("avx512bf16", "x86-64-v4", has_bf16_product),
    OptionalFeature("avxvnni", "x86-64-v3", has_byte_product),
    OptionalFeature("i8mm", "aarch64", has_byte_product, needs="dotprod"),
    OptionalFeature("dotprod", "aarch64", has_byte_product),
    OptionalFeature("bf16", "aarch64", has_bf16_product),
    OptionalFeature("relaxed-simd", "web", _computes_floats),
    OptionalFeature("atomics", "web", lambda kernel: False),
)
