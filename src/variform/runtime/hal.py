"""The interpreter's rules for the host ops that use a device or globals.

A view is a tuple of a buffer and a shape. An entry point's arguments also have a dtype.
"""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, Protocol

from variform.errors import DeviceError
from variform.host_ops import Function, fill_word
from variform.runtime import entropy, scalars
from variform.runtime.driver import Barrier, Buffer, Copy, Device, Dispatch, Executable, Fill
from variform.runtime.interpreter import (
    CORE_RULES,
    PROFILE,
    Block,
    Register,
    Registers,
    Results,
    Rule,
    Translator,
    getter,
)
from variform.runtime.recording import Note, Recorder
from variform.runtime.signature import TensorSpec, mismatch

# How many sets of sizes each segment keeps a recording for.
_KEPT_RECORDINGS = 128


class StatusError(DeviceError):
    """A `util.status.check_ok` failed."""


class LoadedExecutable(NamedTuple):
    """Each export has a block for its workgroup counts, and may have one for its scratch bytes."""

    variant: str
    code: Executable
    ordinals: Mapping[str, int]
    exports: Sequence[Mapping[str, Block | None]]


class Environment(Protocol):
    """What a program runs in."""

    device: Device
    globals: dict[str, Any]
    costs: dict[str, Block]
    executable: LoadedExecutable

    def load_variant(self, name: str) -> None: ...

    def load_constant(self, offset: int, length: int) -> Buffer: ...


class HalTranslator(Translator):
    def __init__(self, environment: Environment) -> None:
        super().__init__(RULES, environment.device.properties)
        self.environment = environment
        self.recorders: dict[Register, Recorder] = {}
        self.arenas: set[Register] = set()
        self.owners: dict[str, str] = {}  # The first input that has each symbol.

    def launch(self, export: str, part: str, arguments: Results) -> Results:
        """What an export's "workgroups" or "scratch" block gives."""
        key, executable = (export, part, *arguments), self.environment.executable
        if key not in self.computed:
            block = executable.exports[executable.ordinals[export]][part]
            self.computed[key] = (
                self.inline_isolated(block, arguments) if block else [self.constant(0)]
            )
        results: Results = self.computed[key]
        return results

    def operations(self, export: str, cost: Block, sizes: Results) -> Register:
        if (key := (export, "operations", *sizes)) not in self.computed:
            self.computed[key] = self.inline_isolated(_for_first_result(cost), sizes)[0]
        register: Register = self.computed[key]
        return register


def _for_first_result(block: Block) -> Block:
    """A block of arithmetic, without the ops that only its other results need."""
    arguments, ops, (result, *_) = block
    needed, kept = {result}, []
    for op in reversed(ops):
        if needed.intersection(op[1]):
            needed.update(op[2])
            kept.append(op)
    return arguments, kept[::-1], [result]


def _global_load(at: HalTranslator, *, symbol: str) -> Results:
    return [at.constant(at.environment.globals[symbol])]


def _global_store(at: HalTranslator, value: Register, *, symbol: str) -> None:
    at.call(partial(at.environment.globals.__setitem__, symbol), value)


def _check_ok(at: HalTranslator, status: Register, *, message: str) -> None:
    def check(code: int) -> None:
        if code:
            raise StatusError(message)

    if status not in at.known or at.registers[status]:
        at.call(check, status)


def _memoize(at: HalTranslator, captures: Results, body: Block) -> Results:
    inputs = [register for register in dict.fromkeys(captures) if register not in at.known]
    translated = at.translate(body)._replace(arguments=inputs)
    initial, key_of = at.registers, getter(inputs)

    @lru_cache(_KEPT_RECORDINGS)
    def results(key: tuple[Any, ...]) -> Sequence[Any]:
        return translated.run(initial.copy(), key)

    if not inputs:
        return at.call_for_many(len(body[2]), lambda registers: results(()))
    return at.call_for_many(len(body[2]), lambda registers: results(key_of(registers)))


def _execute(at: HalTranslator, commands: Register, buffers: Results) -> None:
    arenas = tuple(slot for slot, buffer in enumerate(buffers) if buffer in at.arenas)
    table_of = getter(buffers)

    def step(registers: Registers) -> None:
        registers[commands].execute(registers[PROFILE], arenas, table_of(registers))

    at.steps.append(step)


def _allocate(at: HalTranslator, size: Register, *, mappable: bool) -> Results:
    if mappable:
        return [at.call(at.environment.device.allocate_mappable, size)]
    at.arenas.add(arena := at.call(at.environment.device.allocate_transient, size))
    return [arena]


def _deallocate(at: HalTranslator, buffer: Register) -> None:
    at.call(methodcaller("release"), buffer)


def _constant_buffer(at: HalTranslator, *, offset: int, length: int) -> Results:
    return [at.constant(at.environment.load_constant(offset, length))]


def _buffer_load(at: HalTranslator, buffer: Register, offset: Register, *, type: str) -> Results:
    read, size = scalars.reader(type), scalars.dtype_of(type).itemsize
    return [at.call(lambda source, start: read(source.read(start, size)), buffer, offset)]


def _tuple(*values: Any) -> tuple[Any, ...]:
    return values


_first = itemgetter(0)


def _view_create(at: HalTranslator, buffer: Register, shape: Results) -> Results:
    return [at.compute(_tuple, buffer, at.compute(_tuple, *shape))]


def _view_entropy(at: HalTranslator) -> Results:
    device = at.environment.device
    return [at.call(lambda: (device.import_array(entropy.draw()), (entropy.WORDS,)))]


@cache
def _dimension(axis: int) -> Function:
    return lambda view: view[1][axis] if axis < len(view[1]) else -1


def _view_assert(
    at: HalTranslator, view: Register, sizes: Results, *, name: str, dtype: str, shape: list[Any]
) -> None:
    spec = TensorSpec(name, element := scalars.dtype_named(dtype), tuple(shape))
    owners = {size: at.owners.setdefault(size, name) for size in shape if isinstance(size, str)}
    wanted = at.compute(_tuple, *sizes)
    # This step also does the work of `hal.buffer_view.buffer`, so that the check adds no step.
    buffer = at.computed[_first, view] = at.new_register()

    def step(registers: Registers) -> None:
        registers[buffer], given, given_dtype = registers[view]
        if given != registers[wanted] or (given_dtype is not element and given_dtype != element):
            raise mismatch(spec, TensorSpec(name, given_dtype, given), registers[wanted], owners)

    at.steps.append(step)


def _executable_create(at: HalTranslator, *, variant: str) -> None:
    at.call(partial(at.environment.load_variant, variant))


def _command_buffer_create(at: HalTranslator, *, slots: int) -> Results:
    at.recorders[result := at.new_register()] = Recorder(at, slots)
    return [result]


def _dispatch(
    at: HalTranslator,
    command_buffer: Register,
    workgroups: Results,
    constants: Results,
    buffers: Results,
    offsets: Results,
    lengths: Results,
    *,
    export: str,
    origin: str,
    messages: Sequence[str],
) -> None:
    recorder, executable = at.recorders[command_buffer], at.environment.executable
    x, y, z = map(recorder.field, workgroups)
    scratch = recorder.field(*at.launch(export, "scratch", constants))
    bindings = tuple(map(recorder.binding, buffers, offsets, lengths))
    fields, ordinal = tuple(map(recorder.field, constants)), executable.ordinals[export]
    cost = at.environment.costs.get(export)
    work = recorder.field(at.operations(export, cost, constants)) if cost else None
    command = Dispatch(executable.code, ordinal, (x, y, z), scratch, fields, bindings, work)
    recorder.add(command, Note(export, origin, messages, cost))


def _copy(
    at: HalTranslator,
    command_buffer: Register,
    source: Register,
    source_offset: Register,
    target: Register,
    target_offset: Register,
    length: Register,
    *,
    origin: str,
) -> None:
    recorder = at.recorders[command_buffer]
    read = recorder.binding(source, source_offset, length)
    recorder.add(Copy(read, recorder.binding(target, target_offset, length)), Note("copy", origin))


def _fill(
    at: HalTranslator,
    command_buffer: Register,
    target: Register,
    offset: Register,
    length: Register,
    *,
    pattern: int,
    pattern_bytes: int,
    origin: str,
) -> None:
    recorder = at.recorders[command_buffer]
    command = Fill(recorder.binding(target, offset, length), fill_word(pattern, pattern_bytes))
    recorder.add(command, Note("fill", origin))


def _barrier(at: HalTranslator, command_buffer: Register) -> None:
    at.recorders[command_buffer].add(Barrier(), Note("barrier"))


def _finalize(at: HalTranslator, command_buffer: Register) -> None:
    at.recorders.pop(command_buffer).finalize(at.environment.device, command_buffer)


RULES: dict[str, Rule] = {
    **CORE_RULES,
    "util.global.load": _global_load,
    "util.global.store": _global_store,
    "util.status.check_ok": _check_ok,
    "hal.device.memoize": _memoize,
    "hal.device.queue.execute": _execute,
    "hal.allocator.allocate": _allocate,
    "hal.allocator.deallocate": _deallocate,
    "hal.allocator.constant": _constant_buffer,
    "hal.buffer.load": _buffer_load,
    "hal.buffer_view.create": _view_create,
    "hal.buffer_view.entropy": _view_entropy,
    "hal.buffer_view.buffer": lambda at, view: [at.compute(_first, view)],
    "hal.buffer_view.dim": lambda at, view, *, axis: [at.compute(_dimension(axis), view)],
    "hal.buffer_view.assert": _view_assert,
    "hal.executable.create": _executable_create,
    "hal.executable.calculate_workgroups": (
        lambda at, workload, *, export: at.launch(export, "workgroups", workload)
    ),
    "hal.command_buffer.create": _command_buffer_create,
    "hal.command_buffer.dispatch": _dispatch,
    "hal.command_buffer.copy_buffer": _copy,
    "hal.command_buffer.fill_buffer": _fill,
    "hal.command_buffer.execution_barrier": _barrier,
    "hal.command_buffer.finalize": _finalize,
}
