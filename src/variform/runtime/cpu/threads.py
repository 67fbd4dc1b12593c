"""How many threads a model uses when its caller doesn't say."""

import math
import os
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path

from variform.errors import DeviceError

MAX_THREADS = 1024


def thread_count(requested: int | None) -> int:
    if requested is not None:
        return _checked(requested, "threads")
    if text := os.environ.get("VARIFORM_THREADS"):
        return _checked(int(text) if text.isdecimal() else text, "VARIFORM_THREADS")
    return min(len(os.sched_getaffinity(0)), cgroup_limit(Path("/")))


def _checked(count: object, name: str) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise DeviceError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)


def cgroup_limit(root: Path) -> int:
    """The tightest CPU quota on this process or a group above it, in whole cores."""
    limit = MAX_THREADS
    for folder in _cgroup_folders(root):
        version_1 = _read(folder / "cpu.cfs_quota_us") + " " + _read(folder / "cpu.cfs_period_us")
        match (_read(folder / "cpu.max") or version_1).split():
            case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                limit = min(limit, max(1, math.ceil(int(quota) / int(period))))
    return limit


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
