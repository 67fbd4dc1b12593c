"""Refusing a model that surely can't fit in the 32-bit memory of WebAssembly."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

from variform.compiler.program import Json
from variform.errors import CompileError
from variform.runtime.interpreter import Block
from variform.runtime.scalars import dtype_named

_MOST_BYTES = 1 << 32


def check_fits(program: Json, entry_points: Sequence[Json], weight_bytes: int) -> None:
    """Counts what has a fixed size. A call that needs more than there is fails by itself."""
    calls = (
        _input_bytes(row["inputs"]) + _most_bound(program["functions"][row["name"]])
        for row in entry_points
    )
    call_bytes = max(*calls, *map(_most_bound, program["initializers"]))
    if weight_bytes + call_bytes >= _MOST_BYTES:
        advice = "a lower --precision" if weight_bytes > call_bytes else "smaller inputs"
        raise CompileError(
            f"the target web has {_MOST_BYTES:,} bytes of memory, and this model needs "
            f"{weight_bytes:,} for its weights and {call_bytes:,} for a call; try {advice}"
        )


def _input_bytes(ports: Iterable[Json]) -> int:
    fixed = (port for port in ports if all(isinstance(size, int) for size in port["shape"]))
    return sum(prod(port["shape"]) * dtype_named(port["dtype"]).itemsize for port in fixed)


def _most_bound(block: Block) -> int:
    """The most bytes in the buffers of a submission that always runs."""
    numbers: dict[int, Any] = {}
    sizes: dict[int, int] = {}
    most = 0
    for name, results, operands, attributes, _ in block[1]:
        if name == "arith.constant":
            numbers[results[0]] = attributes["value"]
        elif name == "hal.allocator.allocate":
            sizes[results[0]] = numbers.get(operands[0], 0)
        elif name == "hal.device.queue.execute":
            most = max(most, sum(sizes.get(buffer, 0) for buffer in set(operands[1])))
    return most
