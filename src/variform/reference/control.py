"""Control flow. Where lanes disagree, every path runs, with the other lanes masked off."""

import itertools
from collections.abc import Sequence

import numpy as np

from variform.dialects import scf, tensor
from variform.dialects.arith import Array
from variform.ir.core import Block
from variform.reference.frame import Frame, Rule
from variform.reference.tensors import write_slice


def _merge(lanes: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    if lanes.ndim == 0:
        return list(new if lanes else old)
    return [np.where(lanes, *pair) for pair in zip(new, old, strict=True)]


def _branch(frame: Frame, paths: Sequence[tuple[Array, Block | None]]) -> list[Array]:
    results: list[Array] = []
    for lanes, block in paths:
        if block is not None and lanes.any():
            yielded = frame.restricted_to(lanes).run_block(block, ())
            results = _merge(lanes, yielded, results or yielded)
    return results


def _if(op: scf.IfOp, frame: Frame) -> list[Array]:
    condition = frame[op.condition]
    return _branch(frame, [(condition, op.then_block), (np.asarray(~condition), op.else_block)])


def _switch(op: scf.IndexSwitchOp, frame: Frame) -> list[Array]:
    selector = frame[op.selector]
    cases = [np.asarray(selector == case) for case in op.cases]
    default = np.isin(selector, op.cases, invert=True)
    return _branch(frame, [(default, op.default_block), *zip(cases, op.case_blocks, strict=True)])


def _for(op: scf.ForOp, frame: Frame) -> list[Array]:
    position, carried = frame[op.lower_bound], frame.read(op.inits)
    while (running := np.asarray((position < frame[op.upper_bound]) & frame.active)).any():
        yielded = frame.restricted_to(running).run_block(op.body, [position, *carried])
        carried = _merge(running, yielded, carried)
        position = position + frame[op.step]
    return carried


def _while(op: scf.WhileOp, frame: Frame) -> list[Array]:
    going, *results = frame.run_block(op.before, frame.read(op.inits))
    while (going := np.asarray(going & frame.active)).any():
        frame = frame.restricted_to(going)
        again, *forwarded = frame.run_block(op.before, frame.run_block(op.after, results))
        results, going = _merge(going, forwarded, results), again
    return results


def _forall(op: scf.ForallOp, frame: Frame) -> list[Array]:
    bounds = map(frame.integers, (op.lower_bounds, op.upper_bounds, op.steps))
    shared = frame.read(op.inits)
    results = [np.array(array) for array in shared]
    for position in itertools.product(*map(range, *bounds)):
        frame.run_block(op.body, [*position, *shared])
        for insert in op.body.terminator.find_all(tensor.ParallelInsertSliceOp):
            write_slice(insert, frame, results[insert.destination.index - len(position)])
    return results


RULES: dict[type, Rule] = {
    scf.IfOp: _if,
    scf.IndexSwitchOp: _switch,
    scf.ForOp: _for,
    scf.WhileOp: _while,
    scf.ForallOp: _forall,
}
