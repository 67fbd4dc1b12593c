"""Running a compiled program's submissions from Python, to profile them or check their memory.

A template is read back into the driver's commands, so both work as they do for the interpreter.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from variform.format import Archive
from variform.host_ops import nested_ops
from variform.runtime.cpu import abi
from variform.runtime.cpu.abi import Home
from variform.runtime.cpu.commands import CpuExecutable
from variform.runtime.cpu.device import CpuDevice
from variform.runtime.cpu.memory import HostBuffer, memory_at
from variform.runtime.driver import (
    Array,
    Barrier,
    Binding,
    Command,
    Copy,
    Dispatch,
    Fill,
    Template,
)
from variform.runtime.recording import CommandBuffer, Note, Timing

_NAMES = {"copy_buffer": "copy", "fill_buffer": "fill", "execution_barrier": "barrier"}


def _words_at(address: int, count: int) -> Array:
    return memory_at(address, 8 * count).view(np.int64)


class _Segment(NamedTuple):
    """A command's field is the position of a word in the template. `slots` gives, for the position
    of each buffer's address among the values, the word that is its size."""

    commands: Sequence[Command]
    template: Template
    slots: dict[int, int]
    arenas: set[int]


class Observer:
    def __init__(
        self, archive: Archive, device: CpuDevice, executable: CpuExecutable, weights: Array
    ) -> None:
        self.checks_memory = device.checks_memory
        self._archive, self._device, self._executable = archive, device, executable
        self._weights = HostBuffer(weights)
        self._segments: dict[int, _Segment] = {}

    def run(self, template: int, submission: int, profile: list[Timing] | None) -> None:
        length, described, count, number, _ = _words_at(template, len(abi.TEMPLATE)).tolist()
        blanks = _words_at(template + 8 * len(abi.TEMPLATE), described)
        values = _words_at(submission + 8 * abi.SUBMISSION_WORDS, count)
        words = ((blanks >> abi.FIELD_BITS) + values[blanks % (1 << abi.FIELD_BITS)]).tolist()
        if template not in self._segments:
            self._segments[template] = self._read(words, length, values.tolist())
        commands, prepared, slots, arenas = self._segments[template]
        table = tuple(HostBuffer(memory_at(int(values[at]), words[s])) for at, s in slots.items())
        recorded = CommandBuffer(prepared.record(words), (), commands, self._notes[number], words)
        recorded.execute(profile, arenas, table)

    def _read(self, words: Sequence[int], length: int, values: Sequence[int]) -> _Segment:
        commands: list[Command] = []
        slots: dict[int, int] = {}
        arenas: set[int] = set()

        def binding(pair: int, described: int) -> Binding:
            slot, (home, size) = words[pair], words[described + 1 : described + 3]
            if home == Home.WEIGHTS:
                return Binding(self._weights, pair + 1, described)
            if home == Home.DERIVED_WEIGHTS:
                return Binding(HostBuffer(memory_at(values[slot], size)), pair + 1, described)
            slots.setdefault(slot, described + 2)
            position = list(slots).index(slot)
            arenas.update([position] if home == Home.ARENA else [])
            return Binding(position, pair + 1, described)

        at, described = 1, length
        while True:
            size, _, function, _, _, binding_count, _, position = words[at : at + abi.COMMAND_WORDS]
            commands += [Barrier()] * (position - len(commands))
            if not size:
                return _Segment(commands, self._device.prepare(commands), slots, arenas)
            first = at + abi.COMMAND_WORDS
            bound = [binding(first + 2 * n, described + 1 + 3 * n) for n in range(binding_count)]
            constants = tuple(range(first + 2 * binding_count, at + size))
            pool = self._executable.pool
            if function == pool.symbols["copy"]:
                commands.append(Copy(*bound))
            elif function == pool.symbols["fill"]:
                commands.append(Fill(bound[0], words[constants[0]]))
            else:
                kernel = CpuExecutable(self._executable.image, [function], pool)
                counts = (at + 3,) * 3
                commands.append(Dispatch(kernel, 0, counts, described, constants, tuple(bound)))
            at, described = at + size, described + 1 + 3 * binding_count

    @cached_property
    def _notes(self) -> list[list[Note]]:
        """For each list of commands, in the order of the program's text."""
        manifest = self._archive.manifest
        program = self._archive.read_json(manifest["programs"]["cpu"])
        functions = [program["functions"][row["name"]] for row in manifest["entry_points"]]
        segments: list[list[Note]] = []
        for block in [*program["initializers"], *functions]:
            lists: dict[int, list[Note]] = {}
            for name, results, operands, attributes, _ in nested_ops(block):
                kind = name.removeprefix("hal.command_buffer.")
                if kind == "create":
                    segments.append(lists.setdefault(results[0], []))
                elif kind == "dispatch" or kind in _NAMES:
                    lists[operands[0]].append(_note(kind, attributes, program["costs"]))
        return segments


def _note(kind: str, attributes: Any, costs: Any) -> Note:
    if kind != "dispatch":
        return Note(_NAMES[kind], attributes.get("origin", ""))
    export = attributes["export"]
    return Note(export, attributes["origin"], attributes["messages"], costs.get(export))
