"""Linux. On Arm it makes the instruction cache coherent when a page becomes executable."""

import ctypes
import math
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from variform.errors import LoadError
from variform.runtime.cpu.systems.posix import Posix

_MADV_HUGEPAGE = 14
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_HWCAP_BITS = {
    "neon": (_AT_HWCAP, 1),
    "fullfp16": (_AT_HWCAP, 10),
    "dotprod": (_AT_HWCAP, 20),
    "i8mm": (_AT_HWCAP2, 13),
    "bf16": (_AT_HWCAP2, 14),
}
_LIBM = {"fma", "fmaf", "fmod", "fmodf"}
_LIBC = {"memcpy", "memmove", "memset", "clock_gettime", "sched_yield", "syscall"}


class Linux(Posix):
    def services(self) -> Mapping[str, Any]:
        own = {"advise": self.libc.madvise, "huge_pages": _MADV_HUGEPAGE}
        return {**super().services(), **own, "clock_id": time.CLOCK_MONOTONIC}

    def core_count(self) -> int:
        return min([len(os.sched_getaffinity(0)), *cgroup_quotas(Path("/"))])

    def arm_features(self) -> Mapping[str, bool]:
        read = self.libc.getauxval
        read.argtypes, read.restype = [ctypes.c_ulong], ctypes.c_ulong
        return {name: bool(read(word) >> bit & 1) for name, (word, bit) in _HWCAP_BITS.items()}

    def imported_function(self, name: str) -> Any:
        if name not in _LIBC | _LIBM:
            raise LoadError(f"the module's code calls '{name}', which this runtime doesn't provide")
        return (self.libc if hasattr(self.libc, name) else ctypes.CDLL("libm.so.6"))[name]


def cgroup_quotas(root: Path) -> Iterator[int]:
    """The CPU quotas on this process and the groups above it, in whole cores."""
    for folder in _cgroup_folders(root):
        version_1 = _read(folder / "cpu.cfs_quota_us") + " " + _read(folder / "cpu.cfs_period_us")
        match (_read(folder / "cpu.max") or version_1).split():
            case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                yield max(1, math.ceil(int(quota) / int(period)))


def _cgroup_folders(root: Path) -> Iterator[Path]:
    # A container may see its own group at the mount's top, so every ancestor is tried.
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            for mount in {controllers, controllers and "cpu"}:
                yield from (root / "sys/fs/cgroup" / mount / at for at in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
