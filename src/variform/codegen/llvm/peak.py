"""Measuring the most that this machine's CPU can do, with two tiny kernels."""

import time
from functools import cache

import numpy as np

from variform.codegen.llvm.executor import link_variant
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.targets import CpuTarget
from variform.runtime.cpu.device import CpuDevice
from variform.runtime.driver import Barrier, Binding, Code, Command, Dispatch

_CHAINS = 12  # Enough independent sums to hide their latency, and few enough for 16 registers.
_STEPS = 1024  # In one workgroup.
_MULTIPLY, _READ = range(2)
_SECONDS = 0.1

_KERNEL = """
define i32 @{name}(ptr %bindings, ptr %constants, i64 %begin, i64 %end, ptr %scratch) {{
entry:
  %data = load ptr, ptr %bindings
  %factor = load {vector}, ptr %data, align 4
  %first = mul i64 %begin, {steps}
  %last = mul i64 %end, {steps}
  br label %loop
loop:
  %step = phi i64 [%first, %entry], [%next, %loop]
  {body}
  %next = add i64 %step, 1
  %more = icmp ult i64 %next, %last
  br i1 %more, label %loop, label %exit
exit:
  {stores}
  ret i32 0
}}
"""


def _multiply_kernel(vector: str, intrinsic: str) -> str:
    chains = range(_CHAINS)
    starts = [
        f"%sum{c} = phi {vector} [splat (float {c + 1}.0), %entry], [%new{c}, %loop]"
        for c in chains
    ]
    factor = f"{vector} %factor"
    sums = [
        f"%new{c} = call {vector} @{intrinsic}({vector} %sum{c}, {factor}, {factor})"
        for c in chains
    ]
    stores = "\n".join(f"store volatile {vector} %new{c}, ptr %scratch" for c in chains)
    body = "\n".join(starts + sums)
    return _KERNEL.format(name="multiply", vector=vector, steps=_STEPS, body=body, stores=stores)


def _read_kernel(vector: str) -> str:
    """Each step reads four vectors."""
    body = "\n".join(
        f"%at{part} = getelementptr [4 x {vector}], ptr %data, i64 %step, i64 {part}\n"
        f"load volatile {vector}, ptr %at{part}, align 4"
        for part in range(4)
    )
    return _KERNEL.format(name="read", vector=vector, steps=_STEPS // 16, body=body, stores="")


class Peaks:
    """The best rates over many short runs, on the threads that a model would use."""

    def __init__(self, target: CpuTarget, threads: int | None) -> None:
        self._vector_bytes = target.vector_bytes
        lanes = target.vector_bytes // 4
        vector = f"<{lanes} x float>"
        text = _multiply_kernel(vector, f"llvm.fmuladd.v{lanes}f32") + _read_kernel(vector)
        linked = link_variant(target, [compile_object(text, target)], ["multiply", "read"])
        self._device = CpuDevice(threads)
        code = Code(memoryview(linked.data), linked.layout, linked.exports)
        self._executable = self._device.load_executable(code)
        workgroups = 256 * self._device.threads
        per_second = self._workgroups_per_second(_MULTIPLY, workgroups, target.vector_bytes)
        self.flops = per_second * _STEPS * _CHAINS * lanes * 2
        self.bandwidth = cache(self._bandwidth)

    def _bandwidth(self, size: int) -> float:
        """Bytes per second, when `size` bytes are read over and over."""
        chunk = _STEPS // 4 * self._vector_bytes
        workgroups = max(1, size // chunk)
        return self._workgroups_per_second(_READ, workgroups, workgroups * chunk) * chunk

    def _workgroups_per_second(self, ordinal: int, workgroups: int, size: int) -> float:
        # Below 1, so that the sums neither overflow nor become subnormal. And distinct, since a
        # virtual machine may keep equal pages once, and then reads them from its cache.
        memory = self._device.allocate_transient(size)
        numbers = memory.array[:size].view(np.float32)
        numbers[:] = 0.5
        numbers[1::256] = np.linspace(0.25, 0.5, len(numbers[1::256]))
        zero, one, count, length, scratch = range(5)
        bindings = (Binding(0, zero, length),)
        dispatch = Dispatch(self._executable, ordinal, (count, one, one), scratch, (), bindings)
        repeats = max(1, 2048 // workgroups) if ordinal == _READ else 1
        commands: list[Command] = [dispatch, Barrier()] * repeats
        recording = self._device.prepare(commands).record([0, 1, workgroups, size, 64])
        times: list[float] = []
        while len(times) < 5 or sum(times) < _SECONDS:
            start = time.perf_counter()
            recording.execute([memory], None)
            times.append(time.perf_counter() - start)
        return workgroups * repeats / min(times)
