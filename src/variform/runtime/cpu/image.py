"""Maps linked machine code, gives it the system's services, and calls it."""

import ctypes
import struct
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from variform.runtime.cpu import abi
from variform.runtime.cpu.systems import system

_WORD = ctypes.c_int64


class MappedImage:
    """Stays mapped for as long as this object lives.

    Only code of format 1 has `imports`: where it wants the addresses of C functions.
    """

    def __init__(self, data: bytes | memoryview, imports: Mapping[str, int] | None = None) -> None:
        code = bytearray(data) or bytearray(1)
        if imports is None:
            struct.pack_into("Q", code, 0, ctypes.addressof(_services()))
        for name, offset in (imports or {}).items():
            struct.pack_into("Q", code, offset, address_of_function(system.imported_function(name)))
        self._pages = system.map_code(code)
        self.address = self._pages.address


def foreign_function(address: int, thunk: int, *types: Any) -> Callable[..., int]:
    """Generated code as a Python function. Windows enters through an image's `enter`, `thunk`."""
    if system.uses_windows_convention:
        return partial(ctypes.CFUNCTYPE(_WORD, _WORD, *types)(thunk), address)
    return ctypes.CFUNCTYPE(_WORD, *types)(address)


def address_of_function(function: Any) -> int:
    # `ctypes.cast` would leave a cycle of references.
    return ctypes.c_size_t.from_address(ctypes.addressof(function)).value


@cache
def _services() -> ctypes.Array[_WORD]:
    rows = {"convention": int(system.uses_windows_convention), **system.services()}
    values = (rows.get(name, 0) for name in abi.SERVICES)
    words = [value if isinstance(value, int) else address_of_function(value) for value in values]
    table = (_WORD * len(words))(*words)
    # Daemon threads may use it while the interpreter tears its modules down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    return table
