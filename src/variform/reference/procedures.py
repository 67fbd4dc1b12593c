"""Procedures, one row and one element at a time."""

import numpy as np

from variform.dialects import flow, memref
from variform.dialects.arith import Array
from variform.reference.frame import Frame, Rule


def _procedure(op: flow.ProcedureOp, frame: Frame) -> list[Array]:
    results = [np.array(output) for output in frame.read(op.outputs)]
    for row in range(int(frame[op.rows])):
        frame.run_block(op.body, [row, *map(np.array, frame.read(op.scratch)), *results])
    return results


def _place(op: memref.IndexedOp, frame: Frame) -> tuple[int, ...]:
    place, shape = tuple(frame.integers(op.indices)), frame[op.buffer].shape
    if not all(0 <= at < size for at, size in zip(place, shape, strict=True)):
        op.fail(f"reaches outside memory of shape {shape}")
    return place


def _store(op: memref.StoreOp, frame: Frame) -> list[Array]:
    frame[op.buffer][_place(op, frame)] = frame[op.value]
    return []


RULES: dict[type, Rule] = {
    # The parallel forms take whole arrays at once, and share no code with the procedures.
    flow.RunsProceduresOp: lambda op, frame: [False],
    flow.ProcedureOp: _procedure,
    memref.LoadOp: lambda op, frame: [frame[op.buffer][_place(op, frame)]],
    memref.StoreOp: _store,
}
