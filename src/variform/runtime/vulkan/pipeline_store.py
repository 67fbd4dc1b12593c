"""The driver's compiled pipelines, kept on disk between runs."""

import ctypes
import hashlib
import threading
from contextlib import suppress

from variform.caches import cache_folder
from variform.errors import Error
from variform.files import atomic_file
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.connection import Connection

_DIGEST_BYTES = hashlib.sha256().digest_size
_MOST_BYTES = 64 << 20


class PipelineStore:
    """One file for each device and driver. It is checked first, since drivers trust their data."""

    def __init__(self, connection: Connection) -> None:
        self._connection, api = connection, connection.api
        self._path = cache_folder() / "pipelines" / connection.hardware.identity
        self._lock = threading.Lock()
        self.has_news = False
        data = self._read()
        given = ctypes.create_string_buffer(data)
        info = vk.PipelineCacheCreateInfo(initialDataSize=len(data), pInitialData=given)
        make, destroy = api.vkCreatePipelineCache, api.vkDestroyPipelineCache
        self.handle = connection.create(self, make, destroy, info)

    def _read(self) -> bytes:
        """A file that has grown too large is started afresh."""
        with suppress(OSError):
            stored = self._path.read_bytes()
            digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if len(data) <= _MOST_BYTES and hashlib.sha256(data).digest() == digest:
                return data
        return b""

    def save(self) -> None:
        """A folder that can't be written only costs the next run some time."""
        with self._lock, suppress(OSError, Error):
            if not self.has_news:
                return
            self.has_news, size = False, ctypes.c_size_t()
            fetch, device = self._connection.api.vkGetPipelineCacheData, self._connection.handle
            fetch(device, self.handle, ctypes.byref(size), None)
            room = ctypes.create_string_buffer(size.value)
            fetch(device, self.handle, ctypes.byref(size), room)
            data = room.raw[: size.value]
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(self._path, durable=False) as file:
                file.write(hashlib.sha256(data).digest() + data)
