"""Checking and timing one kernel on a device, as its model would meet it. Runs in a worker."""

import statistics
import time
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from variform.codegen.backend import Variant
from variform.compiler.jobs import Product, parse_function
from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import shape_of
from variform.errors import Error
from variform.ir.core import Value
from variform.ir.expressions import substitute
from variform.ir.types import dtype_of
from variform.reference import run_function
from variform.runtime.devices import find_device
from variform.runtime.driver import (
    Array,
    Barrier,
    Binding,
    Buffer,
    Code,
    Command,
    Copy,
    Device,
    Dispatch,
    Executable,
    Span,
)
from variform.runtime.samples import random_array
from variform.transforms.graph.roles import PANEL
from variform.transforms.graph.word_order import word_order
from variform.transforms.kernel.structure import kind_of
from variform.tuning.checking import GUARD_BYTES, WrongAnswer, compare, poisoned

_ALIGNMENT = 256
# More than a core's share of the last cache, and less than any device's largest buffer.
_MOST_COLD_BYTES = 96 << 20
_BURST_SECONDS = 0.004
_KEPT_HARNESSES = 64
# A candidate that takes this many times its rival's time gets no second look.
_HOPELESS = 1.08


class Place(NamedTuple):
    """A device by its name, with the number of threads if it is a CPU."""

    device: str
    threads: int | None


class Workload(NamedTuple):
    """A kernel's index arguments, and their share of its time. No share means no timing."""

    sizes: tuple[int, ...]
    share: float


class Subject(NamedTuple):
    """A kernel in its model. `is_weight` describes each tensor argument."""

    variant: Variant
    kernel: str
    tied: tuple[int, ...]
    is_weight: tuple[bool, ...]
    model_weight_bytes: int
    workloads: tuple[Workload, ...]


class _Loaded(NamedTuple):
    executable: Executable
    launch: FuncOp


class _Commands:
    """Commands, with the values that their fields stand for."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._values: list[int] = []
        self._commands: list[Command] = []

    def field(self, value: int) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def binding(self, buffer: Buffer | int, length: int, offset: int = 0) -> Binding:
        return Binding(buffer, self.field(offset), self.field(length))

    def add(self, command: Command) -> None:
        self._commands += [command, Barrier()]

    def dispatch(
        self,
        executable: Executable,
        launch: Sequence[int],
        sizes: Sequence[int],
        bound: list[Binding],
    ) -> None:
        x, y, z, scratch = map(self.field, launch)
        constants = tuple(map(self.field, sizes))
        self.add(Dispatch(executable, 0, (x, y, z), scratch, constants, tuple(bound)))

    def run(self, table: Sequence[Buffer]) -> list[float]:
        """Each command's time."""
        seconds: list[float] = []
        spans: list[Span] = []
        recording = self._device.prepare(self._commands).record(self._values)
        if recording.execute(table, seconds, spans):
            raise WrongAnswer("a check on its data failed")
        # `seconds` include the waits for a thread that was off its core, and spans don't.
        for position in {span.command for span in spans}:
            own = [span for span in spans if span.command == position]
            seconds[position] = max(span.end for span in own) - min(span.start for span in own)
        return [own + wait for own, wait in zip(seconds[::2], seconds[1::2], strict=True)]


class _ColdWeights:
    """As much memory as the model's weights take, read round in a ring, as the model reads them."""

    def __init__(self, device: Device, dtype: np.dtype[Any], size: int) -> None:
        sample = _random_weights(np.random.default_rng(0), (1 << 16,), dtype).view(np.uint8)
        self.buffer = device.import_constant(_aligned(np.tile(sample, size // sample.size + 1)))
        self._size, self._position = size, 0

    def advance(self, length: int) -> int:
        offset = self._position if self._position + length <= self._size else 0
        self._position = offset + length + -length % _ALIGNMENT
        return offset


class _Call:
    """A kernel's buffers for one workload, and the results that the reference gives."""

    def __init__(self, place: Place, subject: Subject, workload: Workload) -> None:
        self.sizes, self.share = workload
        self._place, self._subject, self._device = place, subject, _device(place)
        kernel, random = parse_function(subject.kernel), np.random.default_rng(0)
        known = dict(zip(kernel.entry.arguments, self.sizes, strict=False))
        tensors = kernel.entry.arguments[len(self.sizes) :]
        arrays = [
            (_random_weights if is_weight else random_array)(
                random, _shape(tensor, known), dtype_of(shaped_type(tensor).element)
            )
            for tensor, is_weight in zip(tensors, subject.is_weight, strict=True)
        ]
        roles, self._is_weight = kind_of(kernel).roles, list(subject.is_weight)
        if "small_pairs" in roles or "ordered" in roles:
            # The kernel counts on what its real weights proved.
            weights = [each for each in compress(arrays, self._is_weight) if each.dtype == np.int8]
            for array in weights:
                array >>= 2
            if "ordered" in roles:
                # The table holds indices, which can't be swapped for other numbers.
                panels = next(each for each in weights if each.shape[-2:] == (PANEL, 4))
                arrays[-1], self._is_weight[-1] = word_order(panels), False
        self._expected = run_function(kernel, [*self.sizes, *arrays])
        # The slots hold what is bound, and then what each result is set to before a check.
        bound = [
            *arrays,
            *(r for r, at in zip(self._expected, subject.tied, strict=True) if at < 0),
        ]
        untied = iter(range(len(arrays), len(bound)))
        self._result_slots = [at if at >= 0 else next(untied) for at in subject.tied]
        self._bound = [(array.dtype, array.nbytes) for array in bound]
        self._table = [
            self._device.allocate_mappable(array.nbytes + GUARD_BYTES)
            if slot in self._result_slots
            else self._device.import_array(_aligned(array))
            for slot, array in enumerate(bound)
        ]
        for slot in self._result_slots:
            start = poisoned(bound[slot], keep=slot < len(arrays))
            self._table.append(self._device.import_array(start))

    def check(self, code: _Loaded) -> float:
        """Raises `WrongAnswer`, or gives the seconds that the kernel took."""
        commands = _Commands(self._device)
        for source, slot in enumerate(self._result_slots, len(self._bound)):
            length = self._bound[slot][1] + GUARD_BYTES
            commands.add(Copy(commands.binding(source, length), commands.binding(slot, length)))
        bound = [commands.binding(slot, size) for slot, (_, size) in enumerate(self._bound)]
        commands.dispatch(code.executable, self._launch(code), self.sizes, bound)
        seconds = commands.run(self._table)[-1]
        for slot, expected in zip(self._result_slots, self._expected, strict=True):
            data = self._table[slot].read(0, expected.nbytes + GUARD_BYTES)
            compare(data, expected, self._subject.variant.may_round)
        return seconds

    def ratios(self, candidate: _Loaded, rival: _Loaded, pairs: int) -> list[float]:
        """Runs the two by turns. The first pair wakes the threads, and doesn't count."""
        commands = _Commands(self._device)
        contenders = [(code.executable, self._launch(code)) for code in (candidate, rival)]
        for executable, launch in contenders * (pairs + 1):
            bound = [self._cold_binding(commands, slot) for slot in range(len(self._bound))]
            commands.dispatch(executable, launch, self.sizes, bound)
        seconds = commands.run(self._table)
        return [a / max(b, 1e-9) for a, b in zip(seconds[2::2], seconds[3::2], strict=True)]

    def _launch(self, code: _Loaded) -> list[int]:
        return [int(number) for number in run_function(code.launch, self.sizes)]

    def _cold_binding(self, commands: _Commands, slot: int) -> Binding:
        (dtype, length), subject = self._bound[slot], self._subject
        ring_bytes = min(subject.model_weight_bytes, _MOST_COLD_BYTES)
        is_weight = slot not in self._result_slots and self._is_weight[slot]
        # Wider integers are indices, which can't be swapped for other numbers.
        if not is_weight or length > ring_bytes or (dtype.kind in "iu" and dtype.itemsize > 1):
            return commands.binding(slot, length)
        ring = _cold_weights(self._place, dtype, ring_bytes)
        return commands.binding(ring.buffer, length, ring.advance(length))


class _Harness:
    def __init__(self, place: Place, subject: Subject, default: Product) -> None:
        self._device, self._variant = _device(place), subject.variant
        code = self._load(default)
        self._calls = [_Call(place, subject, workload) for workload in subject.workloads]
        try:
            # The first run pays for page faults, and for a driver's own compiler.
            self._seconds = [min(c.check(code) for _ in range(2)) for c in self._calls]
        except WrongAnswer as error:
            raise Error(f"its default code can't be checked on random data: {error}") from None
        self.total_seconds = sum(self._seconds)
        self._ratio(code, code, 0)

    def measure(self, candidate: Product, rival: Product, seconds: float) -> float:
        code, other = self._load(candidate), self._load(rival)
        for call in self._calls:
            call.check(code)
        first = self._ratio(code, other, 0)
        if first > _HOPELESS:
            return first
        second = self._ratio(code, other, seconds / 2)
        # A sample that was kept for being good flatters the candidate, so a fresh one counts.
        return second if second > 1 else self._ratio(code, other, seconds)

    def _ratio(self, code: _Loaded, other: _Loaded, seconds: float) -> float:
        timed = [pair for pair in zip(self._calls, self._seconds, strict=True) if pair[0].share]
        samples: dict[_Call, list[float]] = {call: [] for call, _ in timed}
        end = time.monotonic() + seconds
        while True:
            for call, usual in timed:
                pairs = int(np.clip(_BURST_SECONDS / max(usual, 1e-9), 3, 24))
                samples[call] += call.ratios(code, other, pairs)
            if time.monotonic() > end:
                return sum(call.share * statistics.median(each) for call, each in samples.items())

    def _load(self, product: Product) -> _Loaded:
        kernel = product.kernel()
        linked = self._variant.link({"kernel": kernel})
        code = Code(memoryview(linked.data), linked.layout, linked.exports)
        return _Loaded(self._device.load_executable(code), kernel.launch)


_harnesses: dict[tuple[Place, Subject, bytes], _Harness] = {}


def _harness(place: Place, subject: Subject, default: Product) -> _Harness:
    key = place, subject, default.code
    _harnesses[key] = (
        _harnesses.pop(key) if key in _harnesses else _Harness(place, subject, default)
    )
    if len(_harnesses) > _KEPT_HARNESSES:
        del _harnesses[next(iter(_harnesses))]
    return _harnesses[key]


def prepare(place: Place, subject: Subject, default: Product) -> float:
    """Checks the default code, and gives its seconds over all workloads."""
    return _harness(place, subject, default).total_seconds


def measure(
    place: Place,
    subject: Subject,
    default: Product,
    candidate: Product,
    rival: Product,
    seconds: float,
) -> float:
    """Checks a candidate, and gives its time over the rival's. A winner is timed for `seconds`."""
    return _harness(place, subject, default).measure(candidate, rival, seconds)


@cache
def _device(place: Place) -> Device:
    return find_device(*place).device


@lru_cache(4)
def _cold_weights(place: Place, dtype: np.dtype[Any], size: int) -> _ColdWeights:
    return _ColdWeights(_device(place), dtype, size)


def _random_weights(
    random: np.random.Generator, shape: Sequence[int], dtype: np.dtype[Any]
) -> Array:
    """Small, like trained ones, so that the sums don't saturate what follows them."""
    if dtype.kind in "biu":
        return random_array(random, shape, dtype)
    return np.asarray(0.05 * random.standard_normal(shape, np.float32)).astype(dtype)


def _shape(tensor: Value, known: dict[Any, int]) -> list[int]:
    tied = next((op.result for op in tensor.users if isinstance(op, flow.TieShapeOp)), tensor)
    sizes = [substitute(size, known.get) for size in shape_of(tied)]
    if not all(isinstance(size, int) for size in sizes):
        raise Error("the sizes of its tensors are not known")
    return [size for size in sizes if isinstance(size, int)]


def _aligned(array: Array) -> Array:
    """The bytes of an array, at an address like those in an arena."""
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = memory[-memory.ctypes.data % _ALIGNMENT :][: array.nbytes]
    copy[:] = array.reshape(-1).view(np.uint8)
    return copy
