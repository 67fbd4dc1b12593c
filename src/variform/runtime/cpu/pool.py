"""The native executor and its threads. `codegen/llvm/executor.ll` has the layouts."""

import ctypes
import mmap
import struct
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from variform.runtime.cpu.image import MappedImage, foreign_function
from variform.runtime.cpu.systems import system

_LINE_BYTES = 128
_HEADER_LINES = 6
_JOB = struct.Struct("24x q 16x 2Q")  # The number of threads, the lock and the condition.


class Pool:
    """Shared by all models with the same executor and thread count. Threads start at first need."""

    def __init__(self, code: bytes, layout: Mapping[str, Any], threads: int) -> None:
        self.threads = threads
        self.image = MappedImage(code, layout.get("imports"))
        self.symbols = {name: self.image.address + at for name, at in layout["symbols"].items()}
        self.execute = self.function(self.symbols["execute"])
        self._workers: _Workers | None = None
        # Null until there are workers; the executor then works alone.
        self.address = ctypes.c_uint64()

    def function(self, address: int, *types: Any) -> Callable[..., int]:
        return foreign_function(address, self.symbols.get("enter", 0), *types)

    def start(self) -> None:
        with _lock:
            if self._workers is None:
                # Ctrl-C can come at any line, so what threads use has an owner before any runs.
                workers = _Workers(self)
                self._stop = weakref.finalize(self, workers.stop)
                self._workers = workers
            self._workers.start()
            self.address.value = self._workers.address

    def forget_workers(self) -> None:
        """A forked child has none of its parent's threads."""
        if self._workers is not None:
            self._stop.detach()
            self._workers = None
            self.address.value = 0


class _Workers:
    def __init__(self, pool: Pool) -> None:
        self._image = pool.image
        self._ask_to_stop = pool.function(pool.symbols["stop"], ctypes.c_void_p)
        self._serve = pool.symbols["serve_windows" if system.uses_windows_convention else "serve"]
        self._handles = [ctypes.c_void_p() for _ in range(pool.threads - 1)]
        size = (_HEADER_LINES + pool.threads) * _LINE_BYTES
        self._state = mmap.mmap(-1, size + 2 * _LINE_BYTES, access=mmap.ACCESS_COPY)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._state))
        lock, condition = self.address + size, self.address + size + _LINE_BYTES
        system.prepare_lock(lock, condition)
        _JOB.pack_into(self._state, 0, pool.threads, lock, condition)

    def start(self) -> None:
        """Starts the threads that don't run yet. The others take the share of one that can't."""
        for handle in self._handles:
            if not handle:
                system.start_thread(self._serve, self.address, handle)

    def stop(self) -> None:
        self._ask_to_stop(self.address)
        for handle in filter(None, self._handles):
            system.join_thread(handle)


_lock = threading.RLock()
_pools: weakref.WeakValueDictionary[tuple[bytes, int], Pool] = weakref.WeakValueDictionary()


def shared_pool(code: bytes, layout: Mapping[str, Any], threads: int) -> Pool:
    with _lock:
        pool = _pools.get((code, threads))
        if pool is None:
            pool = _pools[code, threads] = Pool(code, layout, threads)
        return pool


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for pool in _pools.values():
        pool.forget_workers()


system.after_fork(_after_fork)
