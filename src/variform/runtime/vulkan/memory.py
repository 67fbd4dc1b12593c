"""Device memory, and the pool that keeps it between calls."""

import ctypes
import itertools
import threading
import weakref
from collections import deque
from enum import Enum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from variform.errors import DeviceError
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.connection import Connection
from variform.runtime.vulkan.loader import OutOfMemoryError

_LOCAL = vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = vk.MEMORY_PROPERTY_HOST_CACHED_BIT
_USAGE = (
    vk.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.BUFFER_USAGE_TRANSFER_DST_BIT
)
# Kernels that pack narrow elements read and write whole words.
WORD = 4
_SMALLEST = 256
_POOLED_ALLOCATIONS = 256
_serials = itertools.count()


class Placement(Enum):
    """The properties that memory should have, best first."""

    DEVICE = (_LOCAL, 0)
    HOST = (_MAPPABLE | _CACHED, _MAPPABLE)
    # For results. Some phones have cached memory only without coherence.
    READ_BACK = (_MAPPABLE | _CACHED, vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | _CACHED, _MAPPABLE)
    # What an integrated GPU has. The host is too slow at reading memory that isn't cached.
    UNIFIED = (_LOCAL | _MAPPABLE | _CACHED,)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Allocation:
    """A VkBuffer with memory of its own. `bytes` is its contents, if the host can see them."""

    def __init__(self, memory: "Memory", size: int, placement: Placement) -> None:
        self.size, self.placement = size, placement
        self.serial = next(_serials)
        self._connection = connection = memory.connection
        api = connection.api
        has_addresses = connection.hardware.has("PhysicalStorageBufferAddresses")
        usage = _USAGE | vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT * has_addresses
        info = vk.BufferCreateInfo(size=size, usage=usage)
        self.handle = connection.create(self, api.vkCreateBuffer, api.vkDestroyBuffer, info)
        needs = vk.MemoryRequirements()
        api.vkGetBufferMemoryRequirements(connection.handle, self.handle, needs)
        flags = vk.MemoryAllocateFlagsInfo(flags=vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        kind = memory.find_type(placement, needs.memoryTypeBits)
        request = vk.MemoryAllocateInfo(
            pNext=flags if has_addresses else None,
            allocationSize=needs.size,
            memoryTypeIndex=kind,
        )
        backing = connection.create(self, api.vkAllocateMemory, api.vkFreeMemory, request)
        api.vkBindBufferMemory(connection.handle, self.handle, backing, 0)
        is_coherent = memory.types[kind] & vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
        self._stale = (
            None if is_coherent else vk.MappedMemoryRange(memory=backing, size=vk.WHOLE_SIZE)
        )
        if placement is not Placement.DEVICE:
            pointer = ctypes.c_size_t()
            api.vkMapMemory(connection.handle, backing, 0, vk.WHOLE_SIZE, 0, ctypes.byref(pointer))
            mapped = (ctypes.c_uint8 * size).from_address(pointer.value)
            self.bytes: NDArray[np.uint8] = np.ctypeslib.as_array(mapped)

    def written_bytes(self) -> NDArray[np.uint8]:
        """The contents as the device has left them."""
        if self._stale is not None:
            connection = self._connection
            connection.api.vkInvalidateMappedMemoryRanges(connection.handle, 1, self._stale)
        return self.bytes

    @cached_property
    def address(self) -> int:
        api = self._connection.api
        is_core = self._connection.hardware.version >= (1, 2)
        command = api.vkGetBufferDeviceAddress if is_core else api.vkGetBufferDeviceAddressKHR
        return int(command(self._connection.handle, vk.BufferDeviceAddressInfo(buffer=self.handle)))


class Loan(weakref.ref[object]):
    """An allocation that goes back to the pool, at the latest when its borrower dies."""

    __slots__ = ("allocation",)
    allocation: Allocation


class Memory:
    """Allocates on one device. `is_unified` says that the host can map what kernels use."""

    def __init__(self, connection: Connection, always_stage: bool) -> None:
        self.connection = connection
        properties = vk.PhysicalDeviceMemoryProperties()
        connection.api.vkGetPhysicalDeviceMemoryProperties(connection.hardware.handle, properties)
        types = properties.memoryTypes[: properties.memoryTypeCount]
        self.types: list[int] = [type.propertyFlags for type in types]
        (unified,) = Placement.UNIFIED.value
        self.is_unified = not always_stage and any(t & unified == unified for t in self.types)
        self._free: list[Allocation] = []
        # Held here, or the collector could destroy one whose borrower is about to return it.
        self._lent: dict[Allocation, Loan] = {}
        self._lock = threading.Lock()
        # The garbage collector returns allocations at any moment, so that can't take the lock.
        # Nor is it Python code, in which a pending Ctrl-C would be raised and lost.
        self._returned: deque[Loan] = deque()
        self.give_back = self._returned.append

    def find_type(self, placement: Placement, allowed: int) -> int:
        """Drivers list a plain memory type before those that have more properties."""
        for wanted in placement.value:
            for index, flags in enumerate(self.types):
                if allowed >> index & 1 and flags & wanted == wanted:
                    return index
        raise DeviceError(f"{self.connection.hardware.name} has no memory that suits a buffer")

    def allocate(self, size: int, placement: Placement) -> Allocation:
        hardware = self.connection.hardware
        if size > hardware.limits.allocation_size:
            raise DeviceError(
                f"out of memory: a buffer of {size:,} bytes is needed, and {hardware.name} allows"
                f" at most {hardware.limits.allocation_size:,} in one"
            )
        size = round_up(max(size, 1), WORD)
        try:
            return Allocation(self, size, placement)
        except OutOfMemoryError:
            with self._lock:
                self._collect_returns()
                self._free.clear()
        try:
            return Allocation(self, size, placement)
        except OutOfMemoryError as error:
            raise DeviceError(f"{error}: a buffer of {size:,} bytes is needed") from None

    def lend(self, borrower: object, size: int, placement: Placement) -> Loan:
        # A forked child may share the mapped memory that its parent is using.
        self.connection.api.check_process()
        allocation = self._take(size, placement)
        loan = Loan(borrower, self.give_back)
        loan.allocation = allocation
        self._lent[allocation] = loan
        return loan

    def _take(self, size: int, placement: Placement) -> Allocation:
        """A repeated call gets the same ones in the same order, so its commands still fit."""
        with self._lock:
            self._collect_returns()
            del self._free[:-_POOLED_ALLOCATIONS]
            alike = [free for free in self._free if free.placement is placement]
            fitting = [free for free in alike if size <= free.size <= max(4 * size, _SMALLEST)]
            if fitting:
                best = min(fitting, key=lambda free: (free.size, free.serial))
                self._free.remove(best)
                return best
            # Sizes that grow from call to call would otherwise leave a trail of unused memory.
            for outgrown in alike:
                if size // 2 <= outgrown.size < size and outgrown.size > 1 << 20:
                    self._free.remove(outgrown)
        roomy = round_up(size, max(1 << size.bit_length() >> 3, _SMALLEST)) or _SMALLEST
        limit = self.connection.hardware.limits.allocation_size
        return self.allocate(max(size, min(roomy, limit)), placement)

    def _collect_returns(self) -> None:
        while self._returned:
            loan = self._returned.popleft()
            # One that was given back early may come again, when its borrower dies.
            if self._lent.get(loan.allocation) is loan:
                del self._lent[loan.allocation]
                self._free.append(loan.allocation)
