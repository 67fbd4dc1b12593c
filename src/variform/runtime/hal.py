"""What the hal and util ops of a host program do.

A buffer view is a pair of a buffer and a shape. Drivers finish a submission before they return,
so a fence has always been reached by the time that anything waits for it, and needs no steps.
"""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, Protocol

from variform.errors import DeviceError
from variform.runtime import entropy, scalars
from variform.runtime.driver import Barrier, Buffer, Copy, Device, Dispatch, Executable, Fill
from variform.runtime.interpreter import (
    CORE_RULES,
    PROFILE,
    Block,
    Linker,
    Op,
    Register,
    Registers,
    Rule,
    getter,
)
from variform.runtime.recording import Note, Recorder

# How many sets of sizes each segment keeps a recording for.
_KEPT_RECORDINGS = 128

Results = Sequence[Register]


class StatusError(DeviceError):
    """A `util.status.check_ok` failed."""


class LoadedExecutable(NamedTuple):
    """Each export has a block for its workgroup counts, and one for its scratch bytes."""

    variant: str
    code: Executable
    ordinals: Mapping[str, int]
    exports: Sequence[Mapping[str, Block]]


class Environment(Protocol):
    """What a program runs in."""

    @property
    def device(self) -> Device: ...

    @property
    def globals(self) -> dict[str, Any]: ...

    @property
    def costs(self) -> Mapping[str, Block]: ...

    @property
    def executable(self) -> LoadedExecutable: ...

    def load_variant(self, name: str) -> LoadedExecutable: ...

    def load_constant(self, offset: int, length: int) -> Buffer: ...


class HalLinker(Linker):
    def __init__(self, environment: Environment) -> None:
        super().__init__(RULES)
        self.environment = environment
        self.recorders: dict[Register, Recorder] = {}
        self.arenas: set[Register] = set()

    def launch(self, ordinal: int, part: str, arguments: Sequence[Register]) -> Results:
        """What an export's "workgroups" or "scratch" block gives."""
        key = (ordinal, part, *arguments)
        if key not in self.computed:
            block = self.environment.executable.exports[ordinal][part]
            self.computed[key] = self.inline_isolated(block, arguments)
        results: Results = self.computed[key]
        return results


def _global_load(linker: HalLinker, op: Op) -> Results:
    return [linker.constant(linker.environment.globals[op.attributes["global"]])]


def _global_store(linker: HalLinker, op: Op, value: Register) -> Results:
    name = linker.constant(op.attributes["global"])
    linker.call(linker.environment.globals.__setitem__, name, value)
    return ()


def _check_ok(linker: HalLinker, op: Op, status: Register) -> Results:
    def check(code: int) -> None:
        if code:
            raise StatusError(op.attributes["message"])

    if status not in linker.known or linker.value(status):
        linker.call(check, status)
    return ()


def _device(linker: HalLinker, op: Op, *operands: Register) -> Results:
    """A device is also its own allocator."""
    return [linker.constant(linker.environment.device)]


def query(linker: Linker, op: Op, device: Register) -> Results:
    def ask(registers: Registers) -> Sequence[Any]:
        answer = registers[device].properties.get(tuple(op.attributes["key"]))
        return (0, op.attributes["default"]) if answer is None else (1, int(answer))

    return linker.call_for_many(2, ask)


def _memoize(linker: HalLinker, op: Op, device: Register, affinity: Register) -> Results:
    captured = [linker.names[name] for name in op.attributes["captures"]]
    inputs = [register for register in dict.fromkeys(captured) if register not in linker.known]
    body = linker.link(op.blocks[0])._replace(arguments=inputs)
    initial, key_of = linker.registers, getter(inputs)

    @lru_cache(_KEPT_RECORDINGS)
    def results(key: tuple[Any, ...]) -> Sequence[Any]:
        return body.run(initial.copy(), key)

    if not inputs:
        return linker.call_for_many(len(op.results), lambda registers: results(()))
    return linker.call_for_many(len(op.results), lambda registers: results(key_of(registers)))


def _allocate(linker: HalLinker, op: Op, *operands: Register) -> Results:
    _, _, memory_type, _, size = operands
    device = linker.environment.device
    if "HostVisible" in linker.value(memory_type):
        return [linker.call(device.allocate_mappable, size)]
    linker.arenas.add(arena := linker.call(device.allocate_transient, size))
    return [arena]


def _deallocate(linker: HalLinker, op: Op, allocator: Register, buffer: Register) -> Results:
    linker.call(methodcaller("release"), buffer)
    return ()


def _constant_buffer(linker: HalLinker, op: Op, allocator: Register) -> Results:
    return [linker.constant(linker.environment.load_constant(*op.attributes["range"]))]


def _buffer_load(linker: HalLinker, op: Op, buffer: Register, offset: Register) -> Results:
    type = op.attributes["type"]
    read, size = scalars.reader(type), scalars.dtype_of(type).itemsize
    return [linker.call(lambda source, at: read(source.read(at, size)), buffer, offset)]


def _tuple(*values: Any) -> tuple[Any, ...]:
    return values


_first = itemgetter(0)


def _view_create(linker: HalLinker, op: Op, buffer: Register, *operands: Register) -> Results:
    return [linker.compute(_tuple, buffer, linker.compute(_tuple, *operands[4:]))]


def _view_entropy(linker: HalLinker, op: Op) -> Results:
    def draw(device: Device) -> tuple[Buffer, tuple[int, ...]]:
        return device.import_array(entropy.draw()), (entropy.WORDS,)

    return [linker.call(draw, linker.constant(linker.environment.device))]


def _view_buffer(linker: HalLinker, op: Op, view: Register) -> Results:
    return [linker.compute(_first, view)]


@cache
def _dimension(axis: int) -> scalars.Function:
    return lambda view: view[1][axis]


def _view_dim(linker: HalLinker, op: Op, view: Register) -> Results:
    return [linker.compute(_dimension(op.attributes["axis"]), view)]


def _executable_create(linker: HalLinker, op: Op, *operands: Register) -> Results:
    return [linker.call(linker.environment.load_variant, linker.constant(op.attributes["variant"]))]


def _lookup_function(linker: HalLinker, op: Op, executable: Register) -> Results:
    return [linker.constant(linker.value(executable).ordinals[op.attributes["export"]])]


def _workgroups(linker: HalLinker, op: Op, device: Register, *workload: Register) -> Results:
    ordinal = linker.environment.executable.ordinals[op.attributes["export"]]
    return linker.launch(ordinal, "workgroups", (device, *workload))


def _command_buffer_create(linker: HalLinker, op: Op, *operands: Register) -> Results:
    result = linker.new_register()
    linker.recorders[result] = Recorder(linker, linker.value(operands[2]) if operands[2:] else 0)
    return [result]


def _dispatch(linker: HalLinker, op: Op, commands: Register, *operands: Register) -> Results:
    recorder = linker.recorders[commands]
    executable, ordinal = linker.value(operands[0]), linker.value(operands[1])
    x, y, z = map(recorder.field, operands[2:5])
    split = 5 + op.attributes["constant_count"]
    constants, ranges = operands[5:split], operands[split:]
    scratch = recorder.field(*linker.launch(ordinal, "scratch", constants))
    bindings = tuple(recorder.binding(*ranges[at : at + 3]) for at in range(0, len(ranges), 3))
    fields = tuple(map(recorder.field, constants))
    command = Dispatch(executable.code, ordinal, (x, y, z), scratch, fields, bindings)
    name, source, messages = op.attributes["note"]
    recorder.add(command, Note(name, source, messages, linker.environment.costs.get(name)))
    return ()


def _copy(linker: HalLinker, op: Op, commands: Register, *operands: Register) -> Results:
    recorder = linker.recorders[commands]
    source, source_offset, target, target_offset, length = operands
    command = Copy(
        recorder.binding(source, source_offset, length),
        recorder.binding(target, target_offset, length),
    )
    recorder.add(command, Note("copy", op.attributes["source"]))
    return ()


def _fill(linker: HalLinker, op: Op, commands: Register, *operands: Register) -> Results:
    recorder = linker.recorders[commands]
    width = op.attributes["pattern_bytes"]
    pattern = linker.value(operands[3]).to_bytes(width, "little", signed=True) * (4 // width)
    command = Fill(recorder.binding(*operands[:3]), int.from_bytes(pattern, "little"))
    recorder.add(command, Note("fill", op.attributes["source"]))
    return ()


def _barrier(linker: HalLinker, op: Op, commands: Register) -> Results:
    linker.recorders[commands].add(Barrier(), Note("barrier"))
    return ()


def _finalize(linker: HalLinker, op: Op, commands: Register) -> Results:
    linker.recorders.pop(commands).finalize(linker.environment.device, commands)
    return ()


def _execute(linker: HalLinker, op: Op, *operands: Register) -> Results:
    commands, *table = operands[4:]
    buffers = table[: len(table) // 3]
    arenas = tuple(slot for slot, buffer in enumerate(buffers) if buffer in linker.arenas)
    table_of = getter(buffers)
    linker.steps.append(
        lambda registers: registers[commands].execute(
            registers[PROFILE], arenas, table_of(registers)
        )
    )
    return ()


def _reached(linker: HalLinker, op: Op, *operands: Register) -> Results:
    """A fence, or the status of a wait for some."""
    return [linker.constant(0)]


RULES: dict[str, Rule] = {
    **CORE_RULES,
    "util.global.load": _global_load,
    "util.global.store": _global_store,
    "util.status.check_ok": _check_ok,
    "hal.devices.get": _device,
    "hal.device.allocator": _device,
    "hal.device.query": query,
    "hal.device.memoize": _memoize,
    "hal.device.queue.execute": _execute,
    "hal.device.queue.execute.indirect": _execute,
    "hal.allocator.allocate": _allocate,
    "hal.allocator.deallocate": _deallocate,
    "hal.allocator.constant": _constant_buffer,
    "hal.buffer.load": _buffer_load,
    "hal.buffer_view.create": _view_create,
    "hal.buffer_view.entropy": _view_entropy,
    "hal.buffer_view.buffer": _view_buffer,
    "hal.buffer_view.dim": _view_dim,
    "hal.executable.create": _executable_create,
    "hal.executable.lookup.function": _lookup_function,
    "hal.executable.calculate_workgroups": _workgroups,
    "hal.command_buffer.create": _command_buffer_create,
    "hal.command_buffer.dispatch": _dispatch,
    "hal.command_buffer.copy_buffer": _copy,
    "hal.command_buffer.fill_buffer": _fill,
    "hal.command_buffer.execution_barrier": _barrier,
    "hal.command_buffer.finalize": _finalize,
    "hal.fence.create": _reached,
    "hal.fence.join": _reached,
    "hal.fence.await": _reached,
}
