"""macOS, as Apple's documentation describes it. Its pages may be 16 KiB, which `mmap` knows."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any

from variform.runtime.cpu.systems.interface import Mapped
from variform.runtime.cpu.systems.posix import Posix

_CLOCK_UPTIME_RAW = 8  # The one that Python's `perf_counter` reads.
_SYSCTL_NAMES = {
    "fullfp16": b"hw.optional.arm.FEAT_FP16",
    "dotprod": b"hw.optional.arm.FEAT_DotProd",
    "i8mm": b"hw.optional.arm.FEAT_I8MM",
    "bf16": b"hw.optional.arm.FEAT_BF16",
}


class MacOS(Posix):
    def services(self) -> Mapping[str, Any]:
        return {**super().services(), "clock_id": _CLOCK_UPTIME_RAW}

    def map_code(self, code: bytes | bytearray) -> Mapped:
        pages = super().map_code(code)
        self.libc.sys_icache_invalidate(ctypes.c_void_p(pages.address), ctypes.c_size_t(len(code)))
        return pages

    def core_count(self) -> int:
        """The performance cores, where there are two kinds: every barrier waits for the slowest."""
        return self._sysctl(b"hw.perflevel0.logicalcpu") or os.cpu_count() or 1

    def arm_features(self) -> Mapping[str, bool]:
        return {"neon": True} | {name: self._sysctl(key) > 0 for name, key in _SYSCTL_NAMES.items()}

    def _sysctl(self, name: bytes) -> int:
        """0 for a name that the system doesn't know."""
        value = ctypes.c_int32()
        size = ctypes.c_size_t(ctypes.sizeof(value))
        answer = ctypes.byref(value), ctypes.byref(size)
        return 0 if self.libc.sysctlbyname(name, *answer, None, ctypes.c_size_t()) else value.value
