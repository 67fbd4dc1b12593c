"""How many threads a model uses when its caller doesn't say."""

import os
from numbers import Integral

from variform.errors import DeviceError
from variform.runtime.cpu.systems import system

MAX_THREADS = 1024


def thread_count(requested: int | None) -> int:
    if requested is not None:
        return _checked(requested, "threads")
    if text := os.environ.get("VARIFORM_THREADS"):
        return _checked(int(text) if text.isdecimal() else text, "VARIFORM_THREADS")
    return min(system.core_count(), MAX_THREADS)


def _checked(count: object, name: str) -> int:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_THREADS:
        raise DeviceError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)
