"""The native executor, driven with kernels that record what was asked of them."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.systems import on_linux
from variform.codegen.backend import CompiledKernel
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler.targets import host_target
from variform.runtime.cpu.device import CpuDevice
from variform.runtime.driver import Barrier, Binding, Code, Copy, Dispatch, Fault, Fill

KERNEL = """
define i32 @{name}(ptr %bindings, ptr %constants, i64 %begin, i64 %end, ptr %scratch) {{
entry:
  %target.at = getelementptr ptr, ptr %bindings, i64 1
  %source = load ptr, ptr %bindings
  %target = load ptr, ptr %target.at
  %constant32 = load i32, ptr %constants
  %constant = sext i32 %constant32 to i64
  br label %loop
loop:
  %i = phi i64 [%begin, %entry], [%next, %go.on]
  %out = getelementptr i64, ptr %target, i64 %i
  {body}
go.on:
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %exit
exit:
  ret i32 0
}}
"""
BODIES = {
    # target[i] += source[constant - i] + 1, by way of the scratch memory
    "mirror": """
  %j = sub i64 %constant, %i
  %in = getelementptr i64, ptr %source, i64 %j
  %x = load i64, ptr %in
  store volatile i64 %x, ptr %scratch
  %y = load i64, ptr %out
  %kept = load volatile i64, ptr %scratch
  %sum = add i64 %kept, %y
  %result = add i64 %sum, 1
  store i64 %result, ptr %out
  br label %go.on""",
    "fail_at": """
  %hit = icmp eq i64 %i, %constant
  br i1 %hit, label %fail, label %go.on
fail:
  ret i32 7""",
}
MIRROR, FAIL_AT = range(2)


class Harness:
    """Builds commands whose numbers are plain integers."""

    def __init__(self, code, threads):
        self.device = CpuDevice(threads)
        self.executable = self.device.load_executable(code)
        self.values = []

    def field(self, value):
        self.values.append(value)
        return len(self.values) - 1

    def binding(self, slot, offset=0, length=0):
        return Binding(slot, self.field(offset), self.field(length))

    def dispatch(self, ordinal, count, constant, source, target):
        counts = tuple(map(self.field, (count, 1, 1)))
        bindings = self.binding(source), self.binding(target)
        constants = (self.field(constant),)
        return Dispatch(self.executable, ordinal, counts, self.field(8), constants, bindings)

    def record(self, commands):
        return self.device.prepare(commands).record(self.values)

    def execute(self, recording, *arrays, seconds=None):
        return recording.execute(list(map(self.device.import_array, arrays)), seconds)

    def chain(self, counts):
        """Each dispatch reads, back to front, what the one before it wrote."""
        commands = []
        for step, count in enumerate(counts):
            commands += [self.dispatch(MIRROR, count, count - 1, step % 2, 1 - step % 2), Barrier()]
        return self.record(commands)

    def check_chain(self, recording, counts):
        actual, expected = np.zeros((2, 2, max(counts)), np.int64)
        assert self.execute(recording, *actual) is None
        for step, count in enumerate(counts):
            expected[1 - step % 2, :count] += expected[step % 2, :count][::-1] + 1
        np.testing.assert_array_equal(actual, expected)


@pytest.fixture(scope="module")
def code():
    target = host_target()
    kernels = {
        name: CompiledKernel(compile_object(KERNEL.format(name=name, body=body), target), None)
        for name, body in BODIES.items()
    }
    linked = CpuVariant(target).link(kernels)
    return Code(memoryview(linked.data), linked.layout, linked.exports)


def random_counts(seed):
    return random.Random(seed).choices([0, 1, 2, 3, 7, 64, 1000, 20_000], k=40)


def thread_count():
    return len(os.listdir("/proc/self/task"))


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
def test_every_workgroup_runs_once_and_barriers_hold(code, threads):
    harness = Harness(code, threads)
    for seed in range(10):
        counts = random_counts(seed)
        recording = harness.chain(counts)
        for _ in range(10):
            harness.check_chain(recording, counts)


def test_commands_without_a_barrier_all_finish(code):
    harness, counts = Harness(code, 3), random_counts(0)
    commands = [harness.dispatch(MIRROR, n, n - 1, 0, 1 + at) for at, n in enumerate(counts)]
    arrays = np.zeros((1 + len(counts), max(counts)), np.int64)
    harness.execute(harness.record(commands), *arrays)
    assert arrays[1:].sum(axis=1).tolist() == counts
    assert arrays.max() == 1


def test_callers_can_overlap(code):
    harness, counts = Harness(code, 2), random_counts(1)
    recording = harness.chain(counts)
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(lambda _: harness.check_chain(recording, counts), range(300)))


def test_workers_wake_after_sleeping(code):
    harness, counts = Harness(code, 3), random_counts(2)
    recording = harness.chain(counts)
    for _ in range(5):
        harness.check_chain(recording, counts)
        time.sleep(0.01)


@pytest.mark.parametrize("count", [1, 500])
def test_a_fault_names_its_command_and_stops_the_rest(code, count):
    harness = Harness(code, 2)
    commands = [
        harness.dispatch(MIRROR, count, count - 1, 0, 1),
        Barrier(),
        harness.dispatch(FAIL_AT, count, count - 1, 0, 1),
        Barrier(),
        harness.dispatch(MIRROR, count, count - 1, 0, 1),
    ]
    recording = harness.record(commands)
    for _ in range(2):
        source, target = np.zeros((2, count), np.int64)
        assert harness.execute(recording, source, target) == Fault(2, 7)
        assert (target == 1).all()


@pytest.mark.parametrize("length", [0, 1, 15, 16, 37, 300_001])
def test_transfers_touch_exactly_their_range(code, length):
    harness = Harness(code, 2)
    commands = [
        Fill(harness.binding(0, 4, length), 0x04030201),
        Barrier(),
        Copy(harness.binding(0, 4, length), harness.binding(1, 3, length)),
    ]
    first, second = np.zeros((2, length + 8), np.uint8)
    harness.execute(harness.record(commands), first, second)
    pattern = np.resize(np.array([1, 2, 3, 4], np.uint8), length)
    np.testing.assert_array_equal(first, np.pad(pattern, (4, 4)))
    np.testing.assert_array_equal(second, np.pad(pattern, (3, 5)))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_profile_has_a_time_for_each_command(code, threads):
    harness, seconds = Harness(code, threads), []
    harness.execute(harness.chain([1, 900, 1]), *np.zeros((2, 900), np.int64), seconds=seconds)
    assert [0 < time < 60 for time in seconds] == [True, False] * 3


@on_linux("it reads /proc")
def test_threads_start_at_first_need_are_shared_and_end_with_their_last_user(code):
    before = thread_count()
    first, second = Harness(code, 5), Harness(code, 5)
    first.check_chain(first.chain([1, 1]), [1, 1])
    assert thread_count() == before
    for harness in first, second:
        harness.check_chain(harness.chain([50]), [50])
    assert thread_count() == before + 4
    del first, second, harness
    deadline = time.monotonic() + 10  # The kernel lists a thread for a moment after it is joined.
    while thread_count() > before and time.monotonic() < deadline:
        time.sleep(0.001)
    assert thread_count() == before
