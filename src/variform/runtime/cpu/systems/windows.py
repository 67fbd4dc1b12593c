"""Windows."""

import ctypes
import os
import weakref
from collections.abc import Callable, Mapping
from ctypes import c_size_t, c_void_p
from typing import Any

from variform.runtime.cpu.systems.interface import Mapped, code_refused, needs_linux

_C_FUNCTIONS = {"allocate": "malloc", "free": "free", "copy": "memmove", "fill": "memset"}
_KERNEL_FUNCTIONS = {
    "lock": "AcquireSRWLockExclusive",
    "unlock": "ReleaseSRWLockExclusive",
    "wait": "SleepConditionVariableSRW",
    "wake": "WakeAllConditionVariable",
    "give_way": "SwitchToThread",
    "clock": "QueryPerformanceCounter",
}
_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_NO_ACCESS, _READ_WRITE, _EXECUTE_READ = 0x01, 0x04, 0x20
_FOREVER = 0xFFFF_FFFF
_HAS_DOT_PRODUCT = 43


class _Pages:
    def __init__(self, kernel: ctypes.CDLL, content: bytes | bytearray) -> None:
        size = c_size_t(len(content))
        self.address: int = kernel.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)
        if not self.address:
            raise code_refused("VirtualAlloc failed")
        release = c_void_p(self.address), c_size_t(), _RELEASE
        # At exit, other threads may still be running the code.
        weakref.finalize(self, kernel.VirtualFree, *release).atexit = False
        ctypes.memmove(self.address, bytes(content), len(content))


class Windows:
    uses_windows_convention = True

    def __init__(self) -> None:
        self._kernel = kernel = ctypes.CDLL("kernel32")
        for function in kernel.VirtualAlloc, kernel.CreateThread, kernel.GetCurrentProcess:
            function.restype = c_void_p

    def services(self) -> Mapping[str, Any]:
        library, rate = ctypes.CDLL("ucrtbase"), ctypes.c_int64()
        self._kernel.QueryPerformanceFrequency(ctypes.byref(rate))
        return {
            **{row: library[name] for row, name in _C_FUNCTIONS.items()},
            **{row: self._kernel[name] for row, name in _KERNEL_FUNCTIONS.items()},
            "clock_rate": rate.value,
        }

    def map_code(self, code: bytes | bytearray) -> Mapped:
        pages = _Pages(self._kernel, code)
        if not self._protect(pages.address, len(code), _EXECUTE_READ):
            raise code_refused("VirtualProtect failed")
        self._kernel.FlushInstructionCache(self._process(), c_void_p(pages.address), len(code))
        return pages

    def forbid_access(self, address: int, size: int) -> bool:
        return self._protect(address, size, _NO_ACCESS)

    def discard(self, address: int, size: int) -> None:
        """The heap gives large blocks back by itself."""

    def prepare_lock(self, lock: int, condition: int) -> None:
        """Zero is the first state of both."""

    def start_thread(self, routine: int, argument: int, handle: c_void_p) -> None:
        start = c_void_p(routine), c_void_p(argument)
        handle.value = self._kernel.CreateThread(None, c_size_t(), *start, 0, None)

    def join_thread(self, handle: c_void_p) -> None:
        self._kernel.WaitForSingleObject(handle, ctypes.c_uint32(_FOREVER))
        self._kernel.CloseHandle(handle)

    def after_fork(self, function: Callable[[], None]) -> None:
        """Nothing forks here."""

    def core_count(self) -> int:
        own, every = c_size_t(), c_size_t()
        self._kernel.GetProcessAffinityMask(self._process(), ctypes.byref(own), ctypes.byref(every))
        # The masks are 0 for a process that spans several groups of 64 processors.
        return own.value.bit_count() or os.cpu_count() or 1

    def arm_features(self) -> Mapping[str, bool]:
        has_dot_product = bool(self._kernel.IsProcessorFeaturePresent(_HAS_DOT_PRODUCT))
        unasked = dict.fromkeys(("fullfp16", "i8mm", "bf16"), False)
        return {"neon": True, "dotprod": has_dot_product, **unasked}

    def imported_function(self, name: str) -> Any:
        raise needs_linux()

    def _process(self) -> c_void_p:
        return c_void_p(self._kernel.GetCurrentProcess())

    def _protect(self, address: int, size: int, protection: int) -> bool:
        old = ctypes.byref(ctypes.c_uint32())
        return bool(self._kernel.VirtualProtect(c_void_p(address), c_size_t(size), protection, old))
