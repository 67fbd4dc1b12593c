"""What Linux and macOS share."""

import ctypes
import mmap
import os
import signal
from collections.abc import Callable, Mapping
from ctypes import c_size_t, c_void_p
from typing import Any

from variform.runtime.cpu.systems.interface import Mapped, code_refused, needs_linux

_FUNCTIONS = {
    "allocate": "malloc",
    "free": "free",
    "copy": "memmove",
    "fill": "memset",
    "lock": "pthread_mutex_lock",
    "unlock": "pthread_mutex_unlock",
    "wait": "pthread_cond_wait",
    "wake": "pthread_cond_broadcast",
    "give_way": "sched_yield",
    "clock": "clock_gettime",
}
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}


class _Pages:
    def __init__(self, content: bytes | bytearray) -> None:
        self._memory = mmap.mmap(-1, len(content), access=mmap.ACCESS_COPY)
        self._memory[:] = content
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))


class Posix:
    uses_windows_convention = False

    def __init__(self) -> None:
        self.libc = ctypes.CDLL(None, use_errno=True)

    def services(self) -> Mapping[str, Any]:
        return {row: self.libc[name] for row, name in _FUNCTIONS.items()}

    def map_code(self, code: bytes | bytearray) -> Mapped:
        pages, protection = _Pages(code), mmap.PROT_READ | mmap.PROT_EXEC
        if self.libc.mprotect(c_void_p(pages.address), c_size_t(len(code)), protection):
            raise code_refused(f"mprotect: {os.strerror(ctypes.get_errno())}")
        return pages

    def forbid_access(self, address: int, size: int) -> bool:
        return not self.libc.mprotect(c_void_p(address), c_size_t(size), 0)

    def discard(self, address: int, size: int) -> None:
        skipped = -address % mmap.PAGESIZE
        if (whole := (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
            self.libc.madvise(c_void_p(address + skipped), c_size_t(whole), mmap.MADV_DONTNEED)

    def prepare_lock(self, lock: int, condition: int) -> None:
        self.libc.pthread_mutex_init(c_void_p(lock), None)
        self.libc.pthread_cond_init(c_void_p(condition), None)

    def start_thread(self, routine: int, argument: int, handle: c_void_p) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            # The thread inherits this mask, so Ctrl-C always reaches a thread that runs Python.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
            start = c_void_p(routine), c_void_p(argument)
            if self.libc.pthread_create(ctypes.byref(handle), None, *start):
                handle.value = None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def join_thread(self, handle: c_void_p) -> None:
        self.libc.pthread_join(handle, None)

    def after_fork(self, function: Callable[[], None]) -> None:
        os.register_at_fork(after_in_child=function)

    def imported_function(self, name: str) -> Any:
        raise needs_linux()
