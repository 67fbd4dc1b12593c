"""What a list of commands tells Vulkan for one set of sizes, worked out for all of them at once.

A decoder has new sizes at every step, and hundreds of dispatches. So the numbers are gathered by
NumPy, and Python sees only the rare dispatch that needs more.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from variform.errors import DeviceError
from variform.runtime.driver import Binding, Dispatch
from variform.runtime.vulkan import abi
from variform.runtime.vulkan.buffers import VulkanBuffer
from variform.runtime.vulkan.hardware import Hardware
from variform.runtime.vulkan.memory import WORD, Allocation, round_up
from variform.runtime.vulkan.pacing import OPERATIONS_PER_BYTE
from variform.runtime.vulkan.pipelines import VulkanExecutable

Numbers = NDArray[np.int64]
# Two fields follow a recording's own: a zero, and the bytes of scratch memory. That is the last
# buffer of the table.
_ZERO = -2
_SCRATCH = Binding(-1, _ZERO, -1)


def export_of(dispatch: Dispatch) -> abi.Export:
    return cast(VulkanExecutable, dispatch.executable).exports[dispatch.ordinal]


class Launches(NamedTuple):
    """`ranges` has a buffer, an offset and a length for each binding; the rest is by dispatch."""

    workgroups: list[int]
    work: list[int]
    ranges: NDArray[np.uint64]
    pushed: bytes
    # What follows the status in the parameter blocks that have more.
    parameters: dict[int, list[int]]
    addressed: set[int]


class Launcher:
    """`starts[n]` is the number of bindings before those of dispatch `n`."""

    def __init__(self, hardware: Hardware, dispatches: Sequence[Dispatch]) -> None:
        self._hardware, self.dispatches = hardware, dispatches
        self.exports = exports = list(map(export_of, dispatches))
        own = [
            [*each.bindings, *[_SCRATCH] * (len(export.writes) - len(each.bindings))]
            for each, export in zip(dispatches, exports, strict=True)
        ]
        self.starts = [0, *itertools.accumulate(map(len, own))]
        self._firsts = _numbers(self.starts[:-1])
        self._owners = [number for number, bindings in enumerate(own) for _ in bindings]
        self._bindings = bindings = list(itertools.chain.from_iterable(own))
        self._offsets = _numbers([binding.offset for binding in bindings])
        self._lengths = _numbers([binding.length for binding in bindings])
        # A binding has a slot or a handle of its own. A 0 follows the table's handles.
        buffers = [binding.buffer for binding in bindings]
        self._slots = _numbers([n - (n < 0) if isinstance(n, int) else -1 for n in buffers])
        fixed = [0 if isinstance(n, int) else _handle(cast(VulkanBuffer, n)) for n in buffers]
        self._fixed_handles = np.array(fixed, np.uint64)
        self._capacities = [capacity for export in exports for capacity in export.capacities]
        self._reaches = _numbers([n for export in exports for n in _reaches(export, hardware)])
        self._workgroups = _numbers([each.workgroups[0] for each in dispatches])
        self._operations = _numbers(
            [_ZERO if each.operations is None else each.operations for each in dispatches]
        )
        self._pushed = np.full((len(own), abi.PUSH_CONSTANT_WORDS), _ZERO)
        for row, each in zip(self._pushed, dispatches, strict=True):
            row[1 : 1 + len(each.constants)] = each.constants[: abi.PUSHED_SIZES]
        self.has_block = np.array([export.has_parameter_block for export in exports], bool)
        self._long = [n for n, d in enumerate(dispatches) if len(d.constants) > abi.PUSHED_SIZES]

    def launches(self, values: Sequence[int], table: Sequence[VulkanBuffer]) -> Launches:
        numbers = _numbers(values)
        workgroups, lengths = numbers[self._workgroups], numbers[self._lengths]
        # An empty range may lie at the very end of its buffer, where no descriptor can start.
        offsets = numbers[self._offsets] * (lengths > 0)
        ranges = np.empty((len(lengths), 3), np.uint64)
        handles = np.array([*map(_handle, table), 0], np.uint64)
        ranges[:, 0] = handles = handles[self._slots] + self._fixed_handles
        ranges[:, 1], ranges[:, 2] = offsets, np.maximum(lengths + -lengths % WORD, WORD)
        is_odd = (handles == 0) | (offsets % self._hardware.limits.buffer_alignment > 0)
        addressed = set()
        for at in (is_odd | (lengths > self._reaches)).nonzero()[0].tolist():
            if workgroups[number := self._owners[at]]:
                self._check_capacity(at, values)
                allocation, ranges[at, 1], length = locate(self._bindings[at], values, table)
                ranges[at, 0] = allocation.handle
                if length > self._reaches[at]:
                    addressed.add(number)
        parameters = {n: self._parameters(n, values, table, n in addressed) for n in self._long}
        parameters |= {n: self._parameters(n, values, table, True) for n in addressed}
        touched = np.add.reduceat(lengths, self._firsts)
        work = numbers[self._operations] + (OPERATIONS_PER_BYTE * touched + 1)
        pushed = numbers[self._pushed].astype(np.int32).tobytes()
        return Launches(workgroups.tolist(), work.tolist(), ranges, pushed, parameters, addressed)

    def _check_capacity(self, at: int, values: Sequence[int]) -> None:
        if (length := values[self._bindings[at].length]) > self._capacities[at]:
            raise DeviceError(
                f"a tensor of {length:,} bytes has more elements than a Vulkan kernel can index"
            )

    def _parameters(
        self, number: int, values: Sequence[int], table: Sequence[VulkanBuffer], addressed: bool
    ) -> list[int]:
        fields = self.dispatches[number].constants
        words = [values[field] & 0xFFFF_FFFF for field in fields[abi.PUSHED_SIZES :]]
        if addressed:
            bindings = self._bindings[self.starts[number] : self.starts[number + 1]]
            self._check_addresses(self.exports[number], [values[n.length] for n in bindings])
            words += [0] * (2 * abi.first_address(len(fields)) - 1 - len(words))
            for allocation, offset, _ in (locate(each, values, table) for each in bindings):
                words += reversed(divmod(allocation.address + offset, 2**32))
        return words

    def _check_addresses(self, export: abi.Export, lengths: Sequence[int]) -> None:
        limits, name = self._hardware.limits, self._hardware.name
        if export.addressed_code and self._hardware.has("PhysicalStorageBufferAddresses"):
            return
        if (longest := round_up(max(lengths), WORD)) > limits.buffer_range:
            obstacle = f"binds at most {limits.buffer_range:,} bytes, and a tensor has {longest:,}"
        else:
            descriptors = len(lengths) + export.has_parameter_block
            obstacle = f"binds at most {limits.buffers_per_kernel} buffers, not {descriptors}"
        raise DeviceError(f"{name} {obstacle}; it has no buffer device addresses to use instead")


def locate(
    binding: Binding, values: Sequence[int], table: Sequence[VulkanBuffer]
) -> tuple[Allocation, int, int]:
    """An allocation, and an offset and a length in it."""
    given, length = binding.buffer, values[binding.length]
    buffer = table[given] if isinstance(given, int) else cast(VulkanBuffer, given)
    return buffer.locate(values[binding.offset] if length else 0, length)


def _reaches(export: abi.Export, hardware: Hardware) -> list[int]:
    """The most bytes that a descriptor can give each binding; -1 if there are too few of them."""
    limits = hardware.limits
    if len(export.writes) + export.has_parameter_block > limits.buffers_per_kernel:
        return [-1] * len(export.writes)
    return [min(capacity, limits.buffer_range // WORD * WORD) for capacity in export.capacities]


def _handle(buffer: VulkanBuffer) -> int:
    """0 for weights that are in several allocations."""
    return 0 if buffer.device is None else buffer.device.handle


def _numbers(values: Sequence[int]) -> Numbers:
    return np.array(values, np.int64)
