"""The rules for command buffers. A list of commands becomes data: the executor's table with
blanks. So the code of a submission only computes its distinct sizes, however long the list is."""

import struct
from collections.abc import Sequence

from variform.codegen.llvm.host import integers
from variform.codegen.llvm.host.lowering import Lowering, Rule
from variform.codegen.llvm.host.values import (
    Binding,
    Buffer,
    Command,
    Commands,
    Scalar,
    UnsupportedError,
    Value,
    blocks_of,
    integer,
)
from variform.codegen.llvm.host.writer import HostWriter, verbatim
from variform.host_ops import NEGATIVE_SIZE, fill_word
from variform.runtime.cpu import abi

_MOST_FIXED = 1 << (62 - abi.FIELD_BITS)


def _launch(at: Lowering, export: str, part: str, sizes: Sequence[Scalar]) -> list[Value]:
    """What an export's "workgroups" or "scratch" block gives. A kernel's sizes are small."""
    if export not in at.environment.exports:
        raise UnsupportedError("it uses a kernel before it chooses a variant")
    block = at.environment.exports[export][part]
    bounded = [at.writer.narrow(size)._replace(is_unbounded=False) for size in sizes]
    return at.lower_isolated(block, bounded) if block else [integer(0)]


def _create(at: Lowering, *, slots: int) -> list[Value]:
    at.environment.segments += 1
    return [Commands(at.environment.segments - 1)]


def _add(commands: Commands, *fields: object) -> None:
    command = Command(commands.length, commands.ends_in_barrier, *fields)  # type: ignore[arg-type]
    commands.commands.append(command)
    commands.length += 1
    commands.ends_in_barrier = False
    for binding in command.bindings:
        commands.blocks |= dict.fromkeys(blocks_of(binding.buffer))


def _dispatch(
    at: Lowering,
    command_buffer: Commands,
    workgroups: Sequence[Scalar],
    constants: list[Scalar],
    buffers: Sequence[Buffer | Scalar],
    offsets: Sequence[Scalar],
    lengths: Sequence[Scalar],
    *,
    export: str,
    origin: str,
    messages: list[str],
) -> None:
    (scratch,) = _launch(at, export, "scratch", constants)
    kernel = at.writer.bases["kernels"], at.environment.exports[export]["details"]["entry"]
    bindings = list(map(Binding, buffers, offsets, lengths))
    _add(command_buffer, *kernel, workgroups[0], 0, scratch, bindings, constants, messages)


def _transfer(
    at: Lowering, commands: Commands, name: str, bindings: list[Binding], constants: list[Scalar]
) -> None:
    function = at.writer.bases["executor"], at.writer.executor.get(name, 0)
    pieces = bindings[0].length, abi.TRANSFER_SHIFT
    _add(commands, *function, *pieces, integer(0), bindings, constants, [])


def _copy(
    at: Lowering,
    command_buffer: Commands,
    source: Buffer | Scalar,
    source_offset: Scalar,
    target: Buffer | Scalar,
    target_offset: Scalar,
    length: Scalar,
    *,
    origin: str,
) -> None:
    bindings = [Binding(source, source_offset, length), Binding(target, target_offset, length)]
    _transfer(at, command_buffer, "copy", bindings, [])


def _fill(
    at: Lowering,
    command_buffer: Commands,
    target: Buffer | Scalar,
    offset: Scalar,
    length: Scalar,
    *,
    pattern: int,
    pattern_bytes: int,
    origin: str,
) -> None:
    word = integer(fill_word(pattern, pattern_bytes))
    _transfer(at, command_buffer, "fill", [Binding(target, offset, length)], [word])


def _barrier(at: Lowering, command_buffer: Commands) -> None:
    command_buffer.length += 1
    command_buffer.ends_in_barrier = True


def _finalize(at: Lowering, command_buffer: Commands) -> None:
    w, signs = at.writer, "0"
    lengths = (each.length for command in command_buffer.commands for each in command.bindings)
    for length in dict.fromkeys(lengths):
        if length.known is None or length.known < 0:
            signs = w.pure(f"or i64 {signs}, {w.narrow(length).text}")
    if signs != "0":
        w.fail_if(w.pure(f"icmp slt i64 {signs}, 0"), NEGATIVE_SIZE)


class _Template:
    """After the table comes what only a profile or the memory checker reads."""

    def __init__(self, w: HostWriter, slots: Sequence[Buffer]) -> None:
        self._writer = w
        self._slots = slots
        self.values = {"0": 0}
        self.table: list[int] = []
        self._description: list[int] = []
        self._guards: list[tuple[int, int]] = []

    def _field(self, value: Scalar) -> int:
        return self.values.setdefault(self._writer.narrow(value).text, len(self.values))

    def _word(self, value: Scalar | int, more: int = 0) -> int:
        if isinstance(value, int):
            return value << abi.FIELD_BITS
        if value.known is not None and abs(value.known) < _MOST_FIXED:
            return int(value.known + more) << abi.FIELD_BITS
        return more << abi.FIELD_BITS | self._field(value)

    def add(self, command: Command) -> None:
        word, counts = self._word, (len(command.bindings), len(command.constants))
        size = abi.COMMAND_WORDS + 2 * counts[0] + counts[1]
        self.table += [word(size), word(command.waits), word(command.image, command.entry)]
        self.table += [word(command.items), *map(word, (command.shift, *counts, command.position))]
        self._description.append(word(command.scratch_bytes))
        for bound, offset, length in command.bindings:
            buffer = bound if isinstance(bound, Buffer) else self._slots[bound.known]
            self.table += [word(self._field(buffer.base)), word(offset, buffer.offset)]
            self._description += [word(length), word(buffer.home), word(buffer.size, buffer.offset)]
        self.table += map(word, command.constants)
        for code, message in enumerate(command.messages, 1):
            offset_in_data = self._writer.data.message(verbatim(message))
            self._guards.append((command.position << 32 | code, offset_in_data))

    def finish(self, commands: Commands) -> int:
        """Gives its offset in the data."""
        counts = (max(len(each.bindings), len(each.constants)) for each in commands.commands)
        end = [0] * (abi.COMMAND_WORDS - 1) + [self._word(commands.length)]
        table = [self._word(max(counts, default=0)), *self.table, *end]
        words = [*table, *self._description]
        distance = 8 * (len(abi.TEMPLATE) + len(words))
        start = self._writer.data.add(b"", 8)
        words[:0] = len(table), len(words), len(self.values), commands.segment, distance
        for fault, message in self._guards:
            words += fault, message - start - distance
        return self._writer.data.add(struct.pack(f"<{len(words) + 1}q", *words, 0), 8)


def _execute(at: Lowering, commands: Commands, buffers: Sequence[Buffer]) -> None:
    w, template = at.writer, _Template(at.writer, buffers)
    for command in commands.commands:
        template.add(command)
    offset = template.finish(commands)
    needs = dict.fromkeys(command.scratch_bytes for command in commands.commands)
    scratch = integer(max([0, *(need.known for need in needs if need.known is not None)]))
    for need in (need for need in needs if need.known is None):
        scratch = integers.select(w, integers.compare(w, "sgt", need, scratch), need, scratch)
    scratch = w.narrow(scratch)
    record = w.stack(abi.SUBMISSION_WORDS + len(template.values))
    for word, field in template.values.items():
        w.store(record, abi.SUBMISSION_WORDS + field, word)
    start = w.define(f"getelementptr i8, ptr @data, i64 {offset}")
    arguments = "ptr %context", f"ptr {start}", f"ptr {record}", f"i64 {scratch.text}"
    w.pass_on(w.call_executor("submit", *arguments))


COMMAND_RULES: dict[str, Rule] = {
    "hal.executable.calculate_workgroups": (
        lambda at, workload, *, export: _launch(at, export, "workgroups", workload)
    ),
    "hal.command_buffer.create": _create,
    "hal.command_buffer.dispatch": _dispatch,
    "hal.command_buffer.copy_buffer": _copy,
    "hal.command_buffer.fill_buffer": _fill,
    "hal.command_buffer.execution_barrier": _barrier,
    "hal.command_buffer.finalize": _finalize,
    "hal.device.queue.execute": _execute,
}
