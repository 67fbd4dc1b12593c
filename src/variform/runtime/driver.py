"""What the runtime needs from a kind of device. Every method may be called from many threads.

Objects free what they hold when the last reference to them goes. Failures are `DeviceError`s.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

# A number in a command: a position in the values that are given to `Template.record`.
Field = int


class Buffer(Protocol):
    def read(self, offset: int, length: int) -> bytes:
        """Some bytes of a constant, imported or mappable buffer."""

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        """The start of such a buffer, as an array that no later call changes."""

    def release(self) -> None:
        """Give a transient buffer back for a later call to reuse."""


class RemoteBuffer(Buffer, Protocol):
    """One in memory that the host may only reach by copying."""

    def stay_on_device(self) -> None:
        """Says that the host isn't expected to read this one, nor those that take its place."""

    def copy(self) -> "RemoteBuffer": ...


@dataclass(frozen=True, eq=False, repr=False)
class DeviceArray:
    """A tensor that stays on its device between calls. `np.asarray` fetches a copy."""

    buffer: RemoteBuffer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: "Device"

    def copy(self) -> "DeviceArray":
        return replace(self, buffer=self.buffer.copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on a device can't be read without a copy")
        return np.asarray(self.buffer.to_array(self.dtype, self.shape), dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.device.description}>"


class Executable(Protocol):
    """One variant's code, loaded. Only the driver looks inside."""


class Binding(NamedTuple):
    """A byte range of a constant buffer, or of the buffer in a slot of the binding table."""

    buffer: Buffer | int
    offset: Field
    length: Field


class Dispatch(NamedTuple):
    """Constants are signed 32-bit numbers. Workgroup counts and lengths may be 0."""

    executable: Executable
    ordinal: int
    workgroups: tuple[Field, Field, Field]
    scratch_bytes: Field
    constants: tuple[Field, ...]
    bindings: tuple[Binding, ...]
    # The multiplications and additions of its contractions, for a device that has a watchdog.
    operations: Field | None = None


class Copy(NamedTuple):
    source: Binding
    target: Binding


class Fill(NamedTuple):
    """Repeats a 32-bit pattern. The length need not be a multiple of 4."""

    target: Binding
    pattern: int


class Barrier(NamedTuple):
    """Commands with no barrier between them may overlap."""


Command = Dispatch | Copy | Fill | Barrier


class Fault(NamedTuple):
    """A guard failed in the command at this position, barriers counted."""

    command: int
    code: int


class Span(NamedTuple):
    """When a thread worked on the command at this position, by `time.perf_counter`."""

    command: int
    thread: int
    start: float
    end: float


class Recording(Protocol):
    def execute(
        self, table: Sequence[Buffer], seconds: list[float] | None, spans: list[Span] | None = None
    ) -> Fault | None:
        """Run the commands on these buffers and wait for them. Executions may overlap.

        If `seconds` is a list, append each command's time to it, barriers included. A driver
        that has threads of its own then also appends to `spans`.
        """


class Template(Protocol):
    def record(self, values: Sequence[int]) -> Recording:
        """The commands for one set of sizes. The runtime caches the result."""


class Code(NamedTuple):
    """A variant as its back end linked it: bytes, and JSON data for the whole and per export."""

    data: memoryview
    layout: Mapping[str, Any]
    exports: Sequence[Mapping[str, Any]]


class Device(Protocol):
    @property
    def description(self) -> str:
        """The hardware's name, for people."""

    @property
    def is_accelerator(self) -> bool:
        """Whether `device="auto"` prefers this device to the CPU."""

    @property
    def properties(self) -> Mapping[tuple[str, str], int]:
        """The answer to each `hal.device.query` that the device knows, by category and key.

        A variant's format must be true in the category "hal.executable.format".
        """

    def load_executable(self, code: Code) -> Executable: ...

    def import_constant(self, data: Array) -> Buffer:
        """A read-only buffer of weights, made once at load. `data` is 64-byte aligned."""

    def import_array(self, array: Array) -> Buffer:
        """A read-only buffer of an input, which is contiguous and aligned, and may be empty."""

    def allocate_mappable(self, size: int) -> Buffer:
        """A buffer for a result, or for a value that outlives its segment."""

    def allocate_transient(self, size: int) -> Buffer:
        """An arena, which the host never reads."""

    def prepare(self, commands: Sequence[Command]) -> Template: ...


# A driver is a module with a function `open_devices` of this type. It takes the thread count.
OpenDevices = Callable[[int | None], Sequence[Device]]
