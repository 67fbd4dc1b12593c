"""A segment's commands, and the recordings of them that are kept."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from variform.runtime.driver import Binding, Buffer, Command, Copy, Dispatch, Fault, Fill, Span
from variform.runtime.vulkan.buffers import CallBuffer, VulkanBuffer
from variform.runtime.vulkan.encoder import Encoder, Job
from variform.runtime.vulkan.launches import Launcher, export_of
from variform.runtime.vulkan.memory import Memory
from variform.runtime.vulkan.pipeline_store import PipelineStore

_KEPT_ENCODERS = 4
# Workgroups that need more scratch memory than this take turns. It fits in a large GPU's cache.
_SCRATCH_BYTES = 32 << 20


class VulkanTemplate:
    """A Vulkan command buffer names its sizes and buffers, so the last few are kept by those."""

    def __init__(self, memory: Memory, store: PipelineStore, commands: Sequence[Command]) -> None:
        self._memory, self._store, self._commands = memory, store, tuple(commands)
        dispatches = [command for command in commands if isinstance(command, Dispatch)]
        self._launcher = Launcher(memory.connection.hardware, dispatches)
        self._scratch_fields = {
            (each.workgroups[0], each.scratch_bytes)
            for each in dispatches
            if len(export_of(each).writes) > len(each.bindings)
        }
        written = (binding.buffer for command in commands for binding in _written(command))
        self._written = sorted({slot for slot in written if isinstance(slot, int)})
        # The slots whose results the host has been seen to read.
        self._wanted: set[int] = set()
        self._idle: dict[tuple[object, ...], Encoder] = {}
        self._lock = threading.Lock()

    def record(self, values: Sequence[int]) -> "VulkanRecording":
        needs = [(values[count], values[each]) for count, each in self._scratch_fields]
        scratch = max((min(n * each, max(_SCRATCH_BYTES, each)) for n, each in needs), default=0)
        return VulkanRecording(self, (*map(int, values), 0, int(scratch)))

    def execute(
        self, values: tuple[int, ...], table: Sequence[VulkanBuffer], seconds: list[float] | None
    ) -> Fault | None:
        if self._scratch_fields:
            table = [*table, CallBuffer(self._memory, values[-1], is_mappable=False)]
        uploads, downloads = self._transfers(table)
        timed, budget = seconds is not None, self._memory.connection.pace.budget
        moved = [(each.key, each.host.serial, each.size) for each in (*uploads, *downloads)]
        key = (values, timed, budget, len(uploads), *moved, *[buffer.key for buffer in table])
        with self._lock:
            encoder = ready = self._idle.pop(key, None)
            if encoder is None and len(self._idle) >= _KEPT_ENCODERS:
                encoder = self._idle.pop(next(iter(self._idle)))
        encoder = encoder or Encoder(self._memory, self._commands, self._launcher)
        if ready is None:
            encoder.encode(Job(values, table, uploads, downloads, timed, budget))
            self._store.save()
        fault = encoder.run(seconds)
        for buffer in uploads:
            buffer.awaits_upload = False
        with self._lock:
            self._idle[key] = encoder
        return fault

    def _transfers(self, table: Sequence[VulkanBuffer]) -> tuple[list[CallBuffer], ...]:
        if self._memory.is_unified:
            return [], []
        own = cast(Sequence[CallBuffer], table)
        uploads = [buffer for buffer in dict.fromkeys(own) if buffer.awaits_upload]
        return uploads, [own[n] for n in self._written if own[n].is_copied_out(self._wanted, n)]


class VulkanRecording(NamedTuple):
    template: VulkanTemplate
    values: tuple[int, ...]

    def execute(
        self, table: Sequence[Buffer], seconds: list[float] | None, spans: list[Span] | None = None
    ) -> Fault | None:
        return self.template.execute(self.values, cast(Sequence[VulkanBuffer], table), seconds)


def _written(command: Command) -> Iterator[Binding]:
    if isinstance(command, Dispatch):
        pairs = zip(command.bindings, export_of(command).writes, strict=False)
        yield from (binding for binding, is_written in pairs if is_written)
    elif isinstance(command, Copy | Fill):
        yield command.target
