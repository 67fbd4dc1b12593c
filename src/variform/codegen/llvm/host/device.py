"""The rules for what a program asks of its CPU, and the function that reads an x86's features."""

from variform.codegen.llvm.host.lowering import Lowering, Rule
from variform.codegen.llvm.host.values import Scalar, Value, integer
from variform.codegen.llvm.host.writer import HostWriter
from variform.runtime.cpu.device import FEATURE_CATEGORY, executable_format
from variform.runtime.cpu.features import FEATURE_BITS, OSXSAVE, X86_FEATURES
from variform.runtime.variants import FORMAT_CATEGORY

_EXTENDED_LEAVES = 0x8000_0000
X86_PROBES = "declare void @cpuid(i64, i64, ptr)\ndeclare i32 @xgetbv()\n"


def _query(at: Lowering, *, category: str, key: str, default: int) -> list[Value]:
    w, architecture = at.writer, at.environment.architecture
    if (category, key) == (FORMAT_CATEGORY, executable_format(architecture)):
        return [integer(1), integer(1)]
    if category != FEATURE_CATEGORY or key not in FEATURE_BITS[architecture]:
        return [integer(0), integer(default)]
    bit = FEATURE_BITS[architecture].index(key)
    shifted = w.define(f"lshr i64 {w.load_context('features').text}, {bit}")
    return [integer(1), Scalar(w.define(f"and i64 {shifted}, 1"))]


def _executable_create(at: Lowering, *, variant: str) -> None:
    """The loader maps it. Another architecture's variant is never chosen."""
    if variant in at.environment.variants:
        at.writer.store_context("variant", str(at.environment.variants.index(variant)))


def write_x86_features(w: HostWriter) -> None:
    """Stores in the context what `features.x86_features` gives."""
    leaves: dict[tuple[int, int], list[str]] = {}

    def cpuid(leaf: int, subleaf: int) -> list[str]:
        if (leaf, subleaf) not in leaves:
            w.statement(f"call void @cpuid(i64 {leaf}, i64 {subleaf}, ptr {w.stack(2)})")
            places = [w.define(f"getelementptr i32, ptr %stack, i64 {at}") for at in range(4)]
            leaves[leaf, subleaf] = [w.define(f"load i32, ptr {place}") for place in places]
        return leaves[leaf, subleaf]

    def has_all(word: str, bits: int) -> str:
        return w.pure(f"icmp eq i32 {w.pure(f'and i32 {word}, {bits}')}, {bits}")

    w.statement(f"br i1 {has_all(cpuid(1, 0)[2], OSXSAVE)}, label %ask, label %asked")
    w.start_block("ask")
    answer = w.define("call i32 @xgetbv()")
    w.statement("br label %asked")
    w.start_block("asked")
    saved, features = w.define(f"phi i32 [0, %entry], [{answer}, %ask]"), "0"
    for position, (leaf, subleaf, register, bit, registers) in enumerate(X86_FEATURES.values()):
        holds = w.pure(f"icmp uge i32 {cpuid(leaf & _EXTENDED_LEAVES, 0)[0]}, {leaf}")
        for term in (
            w.pure(f"icmp uge i32 {cpuid(leaf, 0)[0]}, {subleaf}"),
            has_all(saved, registers),
            has_all(cpuid(leaf, subleaf)[register], 1 << bit),
        ):
            holds = w.pure(f"and i1 {holds}, {term}")
        own = w.pure(f"shl i64 {w.from_flag(holds).text}, {position}")
        features = w.pure(f"or i64 {features}, {own}")
    w.store_context("features", features)


DEVICE_RULES: dict[str, Rule] = {
    "hal.device.query": _query,
    "hal.executable.create": _executable_create,
}
