from pathlib import Path

import pytest

from tests.support.systems import on_linux
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.runtime.cpu.features import cpu_features, x86_features
from variform.runtime.devices import architecture

ALL_BITS = 0xFFFF_FFFF


def cpu(last_leaf=7, leaf_1_ecx=ALL_BITS):
    """Answers every leaf with all bits set, as a CPU may do for leaves that it lacks."""

    def cpuid(leaf, subleaf):
        eax = {0: last_leaf, 0x8000_0000: 0x8000_0008}.get(leaf, ALL_BITS)
        return eax, ALL_BITS, leaf_1_ecx if leaf == 1 else ALL_BITS, ALL_BITS

    return cpuid


def best_target(features):
    return next(t.name for t in CPU_TARGETS.values() if all(map(features.get, t.features)))


@pytest.mark.parametrize(
    ("saved", "expected"), [(0xE7, "x86-64-v4"), (0x07, "x86-64-v3"), (0x03, "x86-64-v2")]
)
def test_registers_count_only_if_the_system_saves_them(saved, expected):
    assert best_target(x86_features(cpu(), lambda: saved)) == expected


def test_xgetbv_is_not_used_without_osxsave():
    features = x86_features(cpu(leaf_1_ecx=ALL_BITS & ~(1 << 27)), pytest.fail)
    assert best_target(features) == "x86-64-v2"


def test_a_leaf_past_the_last_is_not_believed():
    features = x86_features(cpu(last_leaf=4), lambda: 0xE7)
    assert features["avx"] and not features["avx2"]


@on_linux("it reads /proc")
def test_this_machine_agrees_with_the_kernel():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    spellings = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm", "neon": "asimd"}
    for target in CPU_TARGETS.values():
        for name in target.features if target.architecture == architecture() else ():
            assert cpu_features()[name] == (spellings.get(name, name.replace(".", "_")) in flags)
