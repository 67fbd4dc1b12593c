"""Running functions and single ops."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from variform.dialects import arith, cf, flow, func, linalg
from variform.dialects.arith import Array
from variform.errors import InputError
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.symbols import lookup_symbol
from variform.ir.types import TensorType
from variform.reference import control, procedures, tensors
from variform.reference.frame import Frame, Rule, fits
from variform.reference.structured import run_generic


def run_function(function: func.FuncOp, arrays: Sequence[ArrayLike]) -> list[Array]:
    """A function's results. Signless integers come back signed.

    A failed guard or assertion raises `InputError`. IR that reads out of bounds, or whose sizes
    disagree, raises `IRError`.
    """
    parameters, given = function.entry.arguments, [np.asarray(array) for array in arrays]
    if len(given) != len(parameters):
        raise InputError(f"@{function.sym_name} takes {len(parameters)} inputs, not {len(given)}")
    for parameter, array in zip(parameters, given, strict=True):
        if isinstance(parameter.type, TensorType) and not fits(array.shape, parameter.type):
            raise InputError(f"an array of shape {array.shape} is no {parameter.type}")
    with np.errstate(all="ignore"):
        return [np.array(result) for result in Frame(_RULES).run_block(function.entry, given)]


def evaluate_op(op: Operation, known: Mapping[Value, ArrayLike]) -> list[Array]:
    """An op's results, given its operands and the values that its regions capture."""
    frame = Frame(_RULES)
    frame.bind(known.keys(), known.values())
    with np.errstate(all="ignore"):
        frame.execute(op)
    return frame.read(op.results)


def _constant(op: arith.ConstantOp, frame: Frame) -> list[Any]:
    if isinstance(op.value, ElementsAttr):
        return [op.value.array]
    assert isinstance(op.value, IntegerAttr | FloatAttr)
    return [op.value.value]


def _assert(op: cf.AssertOp, frame: Frame) -> list[Array]:
    if (frame.active & ~frame[op.condition]).any():
        raise InputError(op.message)
    return []


def _guard(op: flow.GuardOp, frame: Frame) -> list[Array]:
    if (frame.active & ~frame[op.condition]).any():
        messages = dict(enumerate(frame.guard_messages, start=1))
        raise InputError(op.message or messages.get(op.code or 0, f"guard {op.code} failed"))
    return [frame[op.value]]


def _run_callee(op: Operation, name: str, arguments: list[Array], frame: Frame) -> list[Array]:
    callee = lookup_symbol(op, name)
    if not isinstance(callee, func.FuncOp) or not callee.body.blocks:
        op.fail(f"names no function with a body: @{name}")
    return frame.run_block(callee.entry, arguments)


def _call(op: func.CallOp, frame: Frame) -> list[Array]:
    return _run_callee(op, op.callee, frame.read(op.arguments), Frame(frame.rules))


def _dispatch(op: flow.DispatchOp, frame: Frame) -> list[Array]:
    inner = Frame(frame.rules, guard_messages=op.messages or ())
    results = _run_callee(op, op.kernel, frame.read((*op.workload, *op.tensors)), inner)
    for index, result in enumerate(results):
        if list(result.shape) != frame.integers(op.result_shape(index)):
            op.fail(f"states other sizes than its kernel's result has: {result.shape}")
    return results


_RULES: dict[type, Rule] = {
    **control.RULES,
    **procedures.RULES,
    **tensors.RULES,
    arith.ConstantOp: _constant,
    arith.Elementwise: lambda op, frame: [op.evaluate(*frame.read(op.operands))],
    cf.AssertOp: _assert,
    flow.DispatchOp: _dispatch,
    flow.GroupOp: lambda op, frame: frame.run_block(op.body, ()),
    flow.GuardOp: _guard,
    func.CallOp: _call,
    linalg.GenericOp: run_generic,
    linalg.IndexOp: lambda op, frame: [frame.loop_indices[op.dim]],
}
