"""What each operating system's file provides."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from variform.errors import DeviceError


class Mapped(Protocol):
    """Memory that stays mapped for as long as this object lives."""

    @property
    def address(self) -> int: ...


class System(Protocol):
    uses_windows_convention: bool

    def services(self) -> Mapping[str, Any]:
        """A C function or a number for the rows of `abi.SERVICES` that the system has."""

    def map_code(self, code: bytes | bytearray) -> Mapped:
        """A copy that is first writable and then executable, never both."""

    def forbid_access(self, address: int, size: int) -> bool: ...

    def discard(self, address: int, size: int) -> None:
        """Says that memory is about to be freed for good, where `free` would keep its pages."""

    def prepare_lock(self, lock: int, condition: int) -> None:
        """Readies zeroed memory at these addresses for the services that take them."""

    def start_thread(self, routine: int, argument: int, handle: ctypes.c_void_p) -> None:
        """Leaves `handle` null if the system refuses."""

    def join_thread(self, handle: ctypes.c_void_p) -> None: ...

    def after_fork(self, function: Callable[[], None]) -> None:
        """Has a forked child call `function`."""

    def core_count(self) -> int:
        """How many cores this process may use."""

    def arm_features(self) -> Mapping[str, bool]: ...

    def imported_function(self, name: str) -> Any:
        """A function of the C library for the code of a format-1 module, which is Linux's."""


def code_refused(reason: str) -> DeviceError:
    return DeviceError(f"this system doesn't let generated code run ({reason})")


def needs_linux() -> DeviceError:
    return DeviceError("a module of format 1 runs on a CPU only under Linux; compile it again")
