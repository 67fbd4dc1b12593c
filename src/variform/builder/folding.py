"""Evaluating a small kernel while importing, so that shape arithmetic never reaches a device.

An element is a NumPy number, or for integers and booleans an expression over the sizes.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from variform.builder.dtypes import Array
from variform.builder.host import HostSizes, is_modest
from variform.dialects import arith, flow, linalg, nn, sizes, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.math import AbsIOp
from variform.ir.attributes import FloatAttr, IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size
from variform.ir.types import I1, I32, INDEX, FloatType, bit_width, dtype_of

_MOST_STEPS = 128


class _UnknownError(Exception):
    """The result can only be computed on the device."""


def evaluate(op: linalg.GenericOp, known: Mapping[Value, Array], host: HostSizes) -> Array | None:
    """The result as an array of objects, if the op is small and all that it reads is known."""
    if not all(value in known for value in op.inputs):
        return None
    if op.loop_count > 1 and op.find_all(nn.DequantizeOp):
        # However few weights are, a pass may multiply their codes.
        return None
    loops = [size for size in sizes.loop_sizes(op) if isinstance(size, int)]
    if len(loops) < op.loop_count or math.prod(loops) > _MOST_STEPS:
        return None
    result = _initial(op.outputs[0], host)
    arrays = [*(known[value] for value in op.inputs), result]
    try:
        for position in itertools.product(*map(range, loops)):
            places: list[Any] = [map(*position) for map in op.indexing_maps]
            elements = [array[place] for array, place in zip(arrays, places, strict=True)]
            result[places[-1]] = _Step(position, known, host).run(op, elements)
    except _UnknownError:
        return None
    return result


def _initial(output: Value, host: HostSizes) -> Array:
    fill = output.producer
    value = _Step((), {}, host).read(fill.value) if isinstance(fill, linalg.FillOp) else 0
    return np.full(shaped_type(output).shape, value, object)


class _Step:
    """One run of a body."""

    def __init__(
        self, position: Sequence[int], known: Mapping[Value, Array], host: HostSizes
    ) -> None:
        self.position = position
        self.known = known
        self.host = host
        self.values: dict[Value, Any] = {}

    def run(self, op: linalg.GenericOp, elements: Sequence[Any]) -> Any:
        self.values.update(zip(op.body.arguments, elements, strict=True))
        return self.read(op.body.terminator.operands[0])

    def read(self, value: Value) -> Any:
        if value not in self.values:
            op = value.producer
            if value in self.known:
                self.values[value] = self.known[value].item()
            elif isinstance(op, arith.ConstantOp) or (
                op and isinstance(op.parent, linalg.GenericOp)
            ):
                self.values[value] = self._result(op)
            elif value.type is INDEX:
                self.values[value] = sizes.size_of(value)
            else:
                raise _UnknownError
        return self.values[value]

    def _result(self, op: Operation) -> Any:
        if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | FloatAttr):
            return op.value.value
        if isinstance(op, linalg.IndexOp):
            return self.position[op.dim]
        if isinstance(op, tensor.ExtractOp):
            place = tuple(map(self.read, op.indices))
            if op.tensor not in self.known or any(isinstance(at, Expr) for at in place):
                raise _UnknownError
            return self.known[op.tensor][place]
        operands = [self.read(operand) for operand in op.operands]
        if isinstance(op, flow.GuardOp) and isinstance(operands[0], Expr):
            message = (op.message or "").removeprefix(f"{op.location}: ")
            self.host.require(self.host.less(0, operands[0]), message)
            return operands[1]
        if isinstance(op, flow.GuardOp) and operands[0]:
            return operands[1]
        if not isinstance(op, arith.Elementwise):
            raise _UnknownError
        if any(isinstance(operand, Expr) for operand in operands):
            return _symbolic(op, operands, self.host)
        typed = zip(operands, op.operands, strict=True)
        with np.errstate(all="ignore"):
            result = op.evaluate(*(np.asarray(x, dtype_of(value.type)) for x, value in typed))
        return np.asarray(result).item()


def _symbolic(op: arith.Elementwise, operands: Sequence[Any], host: HostSizes) -> Size:
    type = op.result.type
    if isinstance(type, FloatType):
        raise _UnknownError
    arguments = [each if isinstance(each, Expr) else int(each) for each in operands]
    if isinstance(op, arith.CmpIOp):
        return _compare(op.predicate, host, *arguments)
    rule = (_BOOLEAN_RULES if type is I1 else _INTEGER_RULES).get(op.__class__)
    if rule is None or 1 < bit_width(type) < 32:
        raise _UnknownError
    result = rule(host, *arguments)
    if type is I32:
        return host.wrapped(result)
    if not host.fits(result, 64) and not is_modest(result):
        raise _UnknownError
    return result


def _compare(predicate: str, host: HostSizes, *operands: Size) -> Size:
    lhs, rhs = operands
    if predicate in ("eq", "ne"):
        holds = predicate == "eq"
        return host.select(host.equal(lhs, rhs), int(holds), int(not holds))
    if predicate.startswith("u"):
        _natural(host, lhs, rhs)
    if predicate[1:] in ("gt", "le"):
        lhs, rhs = rhs, lhs
    holds = predicate.endswith("t")
    return host.select(host.less(lhs, rhs), int(holds), int(not holds))


def _natural(host: HostSizes, *operands: Size) -> Size:
    """The first operand, if none is negative."""
    if any(host.lowest(operand) < 0 for operand in operands):
        raise _UnknownError
    return operands[0]


def _remainder(host: HostSizes, dividend: Size, divisor: Size) -> Size:
    divisor = _natural(host, divisor)
    return host.maximum(dividend, 0) % divisor - host.maximum(-dividend, 0) % divisor


def _select(host: HostSizes, condition: Size, if_true: Size, if_false: Size) -> Size:
    return host.select(host.less(0, condition), if_true, if_false)


_Rules = dict[type[Operation], Callable[..., Size]]
_INTEGER_RULES: _Rules = {
    arith.AddIOp: lambda host, a, b: a + b,
    arith.SubIOp: lambda host, a, b: a - b,
    arith.MulIOp: lambda host, a, b: a * b,
    arith.DivSIOp: lambda host, a, b: host.quotient(a, _natural(host, b)),
    arith.RemSIOp: _remainder,
    arith.MinSIOp: HostSizes.minimum,
    arith.MaxSIOp: HostSizes.maximum,
    AbsIOp: lambda host, a: host.maximum(a, -a),
    arith.SelectOp: _select,
    arith.IndexCastOp: lambda host, a: a,
    arith.ExtSIOp: lambda host, a: a,
    arith.ExtUIOp: _natural,
    arith.TruncIOp: lambda host, a: a,
}
_BOOLEAN_RULES: _Rules = {
    arith.AndIOp: HostSizes.minimum,
    arith.MinUIOp: HostSizes.minimum,
    arith.OrIOp: HostSizes.maximum,
    arith.MaxUIOp: HostSizes.maximum,
    arith.XOrIOp: lambda host, a, b: _select(host, a, 1 - b, b),
    arith.SelectOp: _select,
}
