"""Calling a compiled host function: NumPy arrays in, one foreign call, NumPy arrays out."""

import ctypes
import struct
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from variform.runtime import entropy
from variform.runtime.cpu import abi
from variform.runtime.cpu.memory import ADDRESS_SPACE, OBJECT_HEADER
from variform.runtime.cpu.native.contexts import Context
from variform.runtime.cpu.native.observing import Observer
from variform.runtime.cpu.native.results import LEAST_TAKEN_BYTES
from variform.runtime.cpu.pool import Pool
from variform.runtime.cpu.systems import system
from variform.runtime.driver import Array
from variform.runtime.recording import Timing
from variform.runtime.session import Function
from variform.runtime.signature import TensorSpec
from variform.runtime.stopping import stop_check

_KEPT_CONTEXTS = 16
_KEPT_VIEWS = 8
_POLL_NANOSECONDS = 2_000_000
_OUTPUT_WORDS = 3  # Before the shape: the address of the data, the buffer's bytes, and its block.

# The one thread that handles signals.
_main_thread = threading.main_thread().ident


def _note_main_thread() -> None:
    global _main_thread
    _main_thread = threading.get_ident()


system.after_fork(_note_main_thread)


class Caller:
    """The functions of one model share their contexts. `kept` is what `words` point to."""

    def __init__(
        self,
        pool: Pool,
        words: Mapping[str, int],
        observer: Observer,
        draws_entropy: bool,
        kept: object,
    ) -> None:
        self._pool, self._words, self._observer = pool, words, observer
        self._draws_entropy = draws_entropy
        self._kept = [kept]
        self._idle: deque[Context] = deque(maxlen=_KEPT_CONTEXTS)
        self._output_count = self._output_words = 1

    def initialize(self, address: int) -> None:
        """The context that this runs in lasts, since it holds what is stored in globals."""
        self.function(address, (), ())((), None)
        self._kept.append(context := self._idle.pop())
        self._pool.function(self._pool.symbols["settle"], ctypes.c_int64)(context.address)

    def _new_context(self) -> Context:
        outputs = self._output_count, self._output_words
        return Context(self._pool, self._words, self._observer, *outputs)

    def function(self, address: int, inputs: Sequence[Any], ports: Sequence[Any]) -> Function:
        """`inputs` and `ports` are the manifest's rows for its inputs and outputs."""
        outputs = list(map(TensorSpec.from_json, ports))
        ends = [0, *accumulate(_OUTPUT_WORDS + len(spec.shape) for spec in outputs)]
        self._output_count = max(self._output_count, len(outputs))
        self._output_words = max(self._output_words, ends[-1])
        rows = [
            (spec.name, spec.dtype, start, slice(start + _OUTPUT_WORDS, end))
            for spec, start, end in zip(outputs, ends, ends[1:], strict=False)
        ]
        # Where each storage comes in. It is the same array until it grows.
        storage = {
            port["name"]: len(inputs) - len(ports) + at
            for at, port in enumerate(ports)
            if port.get("kind") == "storage"
        }
        read_outputs = struct.Struct(f"{ends[-1]}q").unpack_from
        run, idle = self._pool.function(self._pool.symbols["call"]), self._idle
        checks, draws_entropy = self._observer.checks_memory, outputs and self._draws_entropy
        pack = struct.Struct(f"{len(abi.REQUEST) + len(inputs)}q").pack

        # A small model's outputs take turns among a few addresses, and a view is slow to make.
        @lru_cache(_KEPT_VIEWS)
        def views(words: tuple[int, ...]) -> list[tuple[str, Array, tuple[int, ...] | None]]:
            """Each output where it lies, and its block if that is worth taking."""
            return [
                (
                    name,
                    np.ndarray(words[shape], dtype, ADDRESS_SPACE, words[at] - 1),
                    words[at : at + 3] if words[at + 1] >= LEAST_TAKEN_BYTES else None,
                )
                for name, dtype, at, shape in rows
            ]

        def call(arrays: Sequence[Array], profile: list[Timing] | None) -> dict[str, Array]:
            try:
                context = idle.pop()
            except IndexError:
                context = self._new_context()
            if (loans := context.loans).returned:
                loans.give_back()
            context.exchange.profile = profile
            can_stop = threading.get_ident() == _main_thread or stop_check.get()
            request = pack(
                context.address,
                address,
                context.outputs_address,
                _POLL_NANOSECONDS if can_stop else abi.NEVER_POLL,
                checks or profile is not None,
                int(entropy.draw().view(np.int64)[0]) if draws_entropy else 0,
                # In NumPy's C ABI, an array starts with its data, its rank and its shape.
                *[id(array) + OBJECT_HEADER for array in arrays],
            )
            if status := run(request):
                try:
                    raise context.failure(status, arrays)
                finally:
                    if status != abi.Status.CANCELLED:
                        idle.append(context)
                    del context, loans  # Or a traceback would keep its memory.
            results: dict[str, Array] = {}
            for name, view, block in views(read_outputs(context.outputs)):
                if name in storage and view.shape == arrays[storage[name]].shape:
                    results[name] = arrays[storage[name]]
                elif block and (memory := loans.take(block, name not in storage)) is not None:
                    results[name] = np.ndarray(view.shape, view.dtype, memory)
                else:
                    results[name] = view.copy()
            idle.append(context)
            return results

        return call
