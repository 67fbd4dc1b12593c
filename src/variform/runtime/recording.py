"""Command buffers: gathered when a program is translated, and recorded once per set of sizes."""

from collections.abc import Container, Sequence
from itertools import zip_longest
from typing import NamedTuple

from variform.errors import InputError
from variform.host_ops import NEGATIVE_SIZE
from variform.runtime.driver import (
    Binding,
    Buffer,
    Command,
    Copy,
    Device,
    Dispatch,
    Field,
    Fill,
    Recording,
    Span,
)
from variform.runtime.interpreter import CORE_RULES, Block, Register, Registers, Translator, getter


class Note(NamedTuple):
    """What people call a command, the nodes that it came from, and its guards' messages."""

    name: str
    source: str = ""
    messages: Sequence[str] = ()
    cost: Block | None = None


class Timing(NamedTuple):
    """One command of a profiled call. `sizes` are a dispatch's constants.

    `bytes` estimates what it reads and writes, of which `weight_bytes` are constant, and
    `operations` counts the multiplications and additions of its contractions. `spans` has one for
    each thread that took part, and `arena` the offset and length of what it binds there.
    """

    name: str
    source: str
    seconds: float
    bytes: int
    sizes: tuple[int, ...]
    weight_bytes: int
    operations: int
    spans: Sequence[Span]
    arena: Sequence[tuple[int, int]]


class Recorder:
    """Each register that the commands read becomes one field of the driver's template."""

    def __init__(self, translator: Translator, slot_count: int) -> None:
        self.commands: list[Command] = []
        self.notes: list[Note] = []
        self._translator = translator
        self._slot_count = slot_count
        self._fields: dict[Register, Field] = {}
        self._slots: dict[Register, int] = {}

    def field(self, register: Register) -> Field:
        return self._fields.setdefault(register, len(self._fields))

    def binding(self, buffer: Register, offset: Register, length: Register) -> Binding:
        """A buffer that only a call knows gets a slot, after those that the program declares."""
        if buffer in self._translator.known:
            bound: Buffer | int = self._translator.registers[buffer]
        else:
            bound = self._slots.setdefault(buffer, self._slot_count + len(self._slots))
        return Binding(bound, self.field(offset), self.field(length))

    def add(self, command: Command, note: Note) -> None:
        self.commands.append(command)
        self.notes.append(note)

    def finalize(self, device: Device, result: Register) -> None:
        template = device.prepare(self.commands)
        values_of, buffers_of = getter(list(self._fields)), getter(list(self._slots))
        lengths_of = getter(list({b.length for item in self.commands for b in _bindings(item)}))
        commands, notes = self.commands, self.notes

        def record(registers: Registers) -> None:
            values = values_of(registers)
            if min(lengths_of(values), default=0) < 0:
                raise InputError(NEGATIVE_SIZE)
            recording = template.record(values)
            registers[result] = CommandBuffer(
                recording, buffers_of(registers), commands, notes, values
            )

        self._translator.steps.append(record)


class CommandBuffer(NamedTuple):
    recording: Recording
    buffers: tuple[Buffer, ...]
    commands: Sequence[Command]
    notes: Sequence[Note]
    values: Sequence[int]

    def execute(
        self, profile: list[Timing] | None, arenas: Container[int], table: tuple[Buffer, ...]
    ) -> None:
        """`arenas` are the slots of the table that hold one."""
        seconds: list[float] | None = None if profile is None else []
        spans: list[Span] | None = None if profile is None else []
        fault = self.recording.execute(table + self.buffers, seconds, spans)
        if fault is not None:
            raise InputError(self.notes[fault.command].messages[fault.code - 1])
        if profile is not None and seconds is not None:
            shares: list[list[Span]] = [[] for _ in self.commands]
            for span in spans or ():
                shares[span.command].append(span)
            rows = zip(self.commands, self.notes, seconds, shares, strict=True)
            for command, note, time, share in rows:
                is_idle = isinstance(command, Dispatch) and not self.values[command.workgroups[0]]
                if _bindings(command) and not is_idle:
                    profile.append(self._timing(command, arenas, note, time, share))

    def _timing(
        self,
        command: Command,
        arenas: Container[int],
        note: Note,
        seconds: float,
        spans: list[Span],
    ) -> Timing:
        fields = command.constants if isinstance(command, Dispatch) else ()
        sizes = tuple(self.values[field] for field in fields)
        operations, *bounds = (0,) if note.cost is None else _evaluate(note.cost, sizes)
        touched = weights = 0
        for binding, bound in zip_longest(_bindings(command), bounds, fillvalue=-1):
            assert isinstance(binding, Binding) and isinstance(bound, int)
            length = self.values[binding.length]
            length = length if bound < 0 else min(bound, length)
            touched += length
            weights += 0 if isinstance(binding.buffer, int) else length
        arena = [
            (self.values[offset], self.values[length])
            for buffer, offset, length in _bindings(command)
            if isinstance(buffer, int) and buffer in arenas
        ]
        return Timing(
            note.name, note.source, seconds, touched, sizes, weights, operations, spans, arena
        )


def _evaluate(block: Block, arguments: Sequence[int]) -> list[int]:
    at = Translator(CORE_RULES, {})
    return list(at.translate(block).run(at.registers, arguments))


def _bindings(command: Command) -> Sequence[Binding]:
    match command:
        case Dispatch():
            return command.bindings
        case Copy(source, target):
            return source, target
        case Fill(target):
            return (target,)
    return ()
