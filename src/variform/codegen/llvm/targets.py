"""The CPUs that Variform builds code for. A variant's condition follows from its row."""

from dataclasses import dataclass, replace

from variform.codegen.llvm.dot_instructions import dot_instructions


@dataclass(frozen=True)
class CpuTarget:
    """One kind of CPU. `features` has LLVM's names, which are also the device's query keys."""

    name: str
    triple: str
    features: tuple[str, ...]
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    # An optional feature that multiplies bytes. Models that can use it get a variant for it.
    byte_dot_feature: str | None = None

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def multiplies_bytes(self) -> bool:
        return any(each.factors != "s16*s16" for each in dot_instructions(self.features))

    def with_byte_dot(self) -> "CpuTarget":
        assert self.byte_dot_feature is not None
        name = f"{self.name}+{self.byte_dot_feature}"
        return replace(self, name=name, features=(*self.features, self.byte_dot_feature))

    def with_instructions_of(self, other: "CpuTarget") -> "CpuTarget":
        """This target's schedules in another's instructions, to test them without the hardware."""
        name = f"{self.name}-on-{other.name}"
        return replace(self, name=name, triple=other.triple, features=other.features)


_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"
_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Best first: a machine takes the first one that it can run.
CPU_TARGETS = {
    target.name: target
    for target in (
        CpuTarget("x86-64-v4", _X86, _V4, 64, 32, has_fma=True, byte_dot_feature="avx512vnni"),
        CpuTarget("x86-64-v3", _X86, _V3, 32, 16, has_fma=True),
        CpuTarget("x86-64-v2", _X86, _V2, 16, 16, has_fma=False),
        CpuTarget("aarch64", _ARM, ("neon",), 16, 32, has_fma=True, byte_dot_feature="dotprod"),
    )
}
