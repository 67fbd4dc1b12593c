"""The native executor and its threads. `codegen/llvm/executor.ll` has the layouts."""

import ctypes
import mmap
import os
import signal
import struct
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from variform.runtime.cpu.image import MappedImage, libc

_LINE_BYTES = 128
_HEADER_LINES = 6
_THREAD_COUNT_OFFSET = 24
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}


class Pool:
    """Shared by all models with the same executor and thread count. Threads start at first need."""

    def __init__(self, code: bytes, layout: Mapping[str, Any], threads: int) -> None:
        self.threads = threads
        self._image = MappedImage(code, layout["imports"])
        self.symbols = {name: self._image.address + at for name, at in layout["symbols"].items()}
        self.execute = ctypes.CFUNCTYPE(ctypes.c_int64)(self.symbols["execute"])
        self._workers: _Workers | None = None
        self.address = 0  # Null until there are workers; the executor then works alone.

    def start(self) -> None:
        with _lock:
            if self._workers is None:
                # Ctrl-C can come at any line, so what threads use has an owner before any runs.
                workers = _Workers(self._image, self.symbols, self.threads)
                self._stop = weakref.finalize(self, workers.stop)
                self._workers = workers
            self._workers.start()
            self.address = self._workers.address

    def forget_workers(self) -> None:
        """A forked child has none of its parent's threads."""
        if self._workers is not None:
            self._stop.detach()
            self._workers = None
            self.address = 0


class _Workers:
    def __init__(self, image: MappedImage, symbols: Mapping[str, int], threads: int) -> None:
        self._image = image
        self._ask_to_stop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(symbols["stop"])
        self._state = mmap.mmap(-1, (_HEADER_LINES + threads) * _LINE_BYTES, mmap.MAP_PRIVATE)
        struct.pack_into("q", self._state, _THREAD_COUNT_OFFSET, threads)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._state))
        self._serve = symbols["serve"]
        self._handles = [ctypes.c_ulong() for _ in range(threads - 1)]

    def start(self) -> None:
        """Starts the threads that don't run yet."""
        serve, state = ctypes.c_void_p(self._serve), ctypes.c_void_p(self.address)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            # Workers inherit this mask, so Ctrl-C always reaches a thread that runs Python.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
            for handle in self._handles:
                if not handle and libc.pthread_create(ctypes.byref(handle), None, serve, state):
                    handle.value = 0  # The system refused it, so the others take over its share.
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        self._ask_to_stop(self.address)
        for handle in filter(None, self._handles):
            libc.pthread_join(handle, None)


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


os.register_at_fork(after_in_child=_after_fork)
