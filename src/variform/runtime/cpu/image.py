"""Maps linked machine code: first writable, then executable, never both."""

import ctypes
import mmap
import os
import struct
from collections.abc import Mapping

from variform.errors import DeviceError, LoadError

# All that generated code may call outside its image.
C_FUNCTIONS = frozenset(
    {"memcpy", "memmove", "memset", "fma", "fmaf", "fmod", "fmodf"}
    | {"clock_gettime", "sched_yield", "syscall"}
)

libc = ctypes.CDLL(None, use_errno=True)


class MappedImage:
    """Stays mapped for as long as this object lives."""

    def __init__(self, data: bytes | memoryview, imports: Mapping[str, int]) -> None:
        size = max(len(data), 1)
        self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
        self._memory[: len(data)] = data
        for name, offset in imports.items():
            struct.pack_into("Q", self._memory, offset, _c_function(name))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        # On Arm, Linux also makes the instruction cache coherent when a page becomes executable.
        protection = mmap.PROT_READ | mmap.PROT_EXEC
        if libc.mprotect(ctypes.c_void_p(self.address), ctypes.c_size_t(size), protection):
            reason = os.strerror(ctypes.get_errno())
            raise DeviceError(f"this system doesn't let generated code run (mprotect: {reason})")


def _c_function(name: str) -> int:
    if name not in C_FUNCTIONS:
        raise LoadError(f"the module's code calls '{name}', which this runtime doesn't provide")
    library = libc if hasattr(libc, name) else ctypes.CDLL("libm.so.6")
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
