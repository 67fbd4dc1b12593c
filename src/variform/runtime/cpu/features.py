"""What this CPU can run, read from its feature bits and never from a model name."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache

from variform.runtime.cpu.systems import system
from variform.runtime.cpu.systems.interface import Mapped
from variform.runtime.devices import architecture

Cpuid = Callable[[int, int], tuple[int, ...]]

_EAX, _EBX, _ECX, _EDX = range(4)
# The registers that the operating system must save, as bits of XCR0.
_XMM, _YMM, _ZMM = 0, 0b110, 0b1110_0110

# name: leaf, subleaf, register, bit, saved registers
X86_FEATURES = {
    "sse3": (1, 0, _ECX, 0, _XMM),
    "ssse3": (1, 0, _ECX, 9, _XMM),
    "sse4.1": (1, 0, _ECX, 19, _XMM),
    "sse4.2": (1, 0, _ECX, 20, _XMM),
    "popcnt": (1, 0, _ECX, 23, _XMM),
    "movbe": (1, 0, _ECX, 22, _XMM),
    "lzcnt": (0x8000_0001, 0, _ECX, 5, _XMM),
    "bmi": (7, 0, _EBX, 3, _XMM),
    "bmi2": (7, 0, _EBX, 8, _XMM),
    "avx": (1, 0, _ECX, 28, _YMM),
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512cd": (7, 0, _EBX, 28, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
}
OSXSAVE = 1 << 27

# A compiled host program takes the features as bits, in this order. New ones go at the end.
FEATURE_BITS = {
    "x86_64": tuple(X86_FEATURES),
    "aarch64": ("neon", "fullfp16", "dotprod", "i8mm", "bf16"),
    "wasm32": ("simd128", "relaxed-simd", "atomics"),
}

# The features must be known before any module's code is mapped, so these are assembled here.
CPUID = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8"  # mov eax, edi
    "89f1"  # mov ecx, esi
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
XGETBV = bytes.fromhex(
    "31c9"  # xor ecx, ecx
    "0f01d0"  # xgetbv
    "c3"  # ret
)
# Goes right before `CPUID`, and calls it with Windows's arguments.
_FROM_WINDOWS = bytes.fromhex(
    "5756"  # push rdi; push rsi
    "89cf"  # mov edi, ecx
    "89d6"  # mov esi, edx
    "4c89c2"  # mov rdx, r8
    "e803000000"  # call past the ret
    "5e5f"  # pop rsi; pop rdi
    "c3"  # ret
)


@cache
def cpu_features() -> dict[str, bool]:
    """Each feature that a condition can ask for on this architecture, by its name in LLVM."""
    if architecture() == "x86_64":
        return x86_features(_cpuid, _saved_registers)
    return dict(system.arm_features())


def x86_features(cpuid: Cpuid, saved_registers: Callable[[], int]) -> dict[str, bool]:
    cpuid = cache(cpuid)
    saved = saved_registers() if cpuid(1, 0)[_ECX] & OSXSAVE else 0

    def has(leaf: int, subleaf: int, register: int, bit: int, registers: int) -> bool:
        # A leaf past the last one answers with another leaf's bits.
        exists = leaf <= cpuid(leaf & 0x8000_0000, 0)[_EAX] and subleaf <= cpuid(leaf, 0)[_EAX]
        usable = saved & registers == registers
        return exists and usable and bool(cpuid(leaf, subleaf)[register] >> bit & 1)

    return {name: has(*row) for name, row in X86_FEATURES.items()}


def cpu_name() -> str:
    if architecture() != "x86_64" or _cpuid(0x8000_0000, 0)[_EAX] < 0x8000_0004:
        return architecture()
    words = [word for part in (2, 3, 4) for word in _cpuid(0x8000_0000 + part, 0)]
    return struct.pack("12I", *words).partition(b"\0")[0].decode(errors="replace").strip()


@cache
def _probes() -> Mapped:
    """`XGETBV`, and after it `CPUID`."""
    return system.map_code(XGETBV + _FROM_WINDOWS * system.uses_windows_convention + CPUID)


def _cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
    registers = (ctypes.c_uint32 * 4)()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)
    signature(_probes().address + len(XGETBV))(leaf, subleaf, registers)
    return tuple(registers)


def _saved_registers() -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_uint32)(_probes().address)())
