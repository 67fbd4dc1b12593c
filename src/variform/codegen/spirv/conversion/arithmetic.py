"""Lowering arith and math ops."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from variform.codegen.spirv.conversion.lowering import Rule, Site
from variform.codegen.spirv.conversion.terms import Term
from variform.codegen.spirv.conversion.types import WORD_PAIR
from variform.dialects import arith, math, nn
from variform.dialects.spirv import arithmetic as alu
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Operation
from variform.ir.types import F32, I1, I32, INDEX, element_type

Formula = Callable[..., Term]


def _floor_divide(lhs: Term, rhs: Term) -> Term:
    divisor = rhs.known
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        return lhs >> divisor.bit_length() - 1
    if divisor is not None and divisor > 0:
        # For a negative dividend, both it and the quotient are complemented.
        sign = lhs >> lhs.bits - 1
        return (lhs ^ sign).divide_unsigned(rhs) ^ sign
    quotient = lhs / rhs
    rounded_up = ~(quotient * rhs).equals(lhs) & (lhs ^ rhs).less(0)
    return rounded_up.choose(quotient - 1, quotient)


def _safe_divisor(dividend: Term, divisor: Term, signed: bool) -> Term:
    """1 in place of a divisor that could trap on a software device, as on the CPU."""
    traps = divisor.equals(0)
    if signed:
        traps |= divisor.equals(-1) & dividend.equals(-1 << dividend.bits - 1)
    return traps.choose(divisor.like(1), divisor)


def _copy_sign(magnitude: Term, sign: Term) -> Term:
    if sign.element is F32:
        return (magnitude.bitcast(I32) & 2**31 - 1 | sign.bitcast(I32) & -(2**31)).bitcast(F32)
    words = (lane.apply(alu.BitcastOp, type=WORD_PAIR).lane(1) for lane in sign.lanes())
    positive = magnitude.apply(alu.FAbsOp)
    return sign.code.vector(list(words)).less(0).choose(-positive, positive)


def _instruction(kind: type[Operation]) -> Formula:
    return lambda first, *others: first.apply(kind, *others)


# On sign-extended operands, these give a sign-extended result.
_WIDTH_PRESERVING: dict[type[Operation], Formula] = {
    arith.AndIOp: operator.and_,
    arith.OrIOp: operator.or_,
    arith.XOrIOp: operator.xor,
    arith.ShRSIOp: operator.rshift,
    arith.MinSIOp: lambda lhs, rhs: lhs.minimum(rhs),
    arith.MaxSIOp: lambda lhs, rhs: lhs.maximum(rhs),
    arith.MinUIOp: lambda lhs, rhs: lhs.less_unsigned(rhs).choose(lhs, rhs),
    arith.MaxUIOp: lambda lhs, rhs: lhs.less_unsigned(rhs).choose(rhs, lhs),
}
_SIGNED: dict[type[Operation], Formula] = {
    arith.AddIOp: operator.add,
    arith.SubIOp: operator.sub,
    arith.MulIOp: operator.mul,
    arith.DivSIOp: operator.truediv,
    arith.FloorDivSIOp: _floor_divide,
    # Vulkan leaves OpSRem undefined for negative operands.
    arith.RemSIOp: lambda lhs, rhs: lhs - lhs / rhs * rhs,
    arith.ShLIOp: operator.lshift,
    math.AbsIOp: lambda operand: operand.maximum(-operand),
}
_UNSIGNED: dict[type[Operation], Formula] = {
    arith.DivUIOp: lambda lhs, rhs: lhs.divide_unsigned(rhs),
    arith.RemUIOp: lambda lhs, rhs: lhs - lhs.divide_unsigned(rhs) * rhs,
    arith.ShRUIOp: lambda lhs, rhs: lhs.shift_right_unsigned(rhs),
}
_INTEGER = _WIDTH_PRESERVING | _SIGNED | _UNSIGNED
DIVISIONS = (arith.DivSIOp, arith.DivUIOp, arith.FloorDivSIOp, arith.RemSIOp, arith.RemUIOp)
_FLOAT: dict[type[Operation], Formula] = {
    arith.AddFOp: operator.add,
    arith.SubFOp: operator.sub,
    arith.MulFOp: operator.mul,
    arith.DivFOp: operator.truediv,
    arith.NegFOp: operator.neg,
    arith.MaximumFOp: lambda lhs, rhs: (rhs.less(lhs) | lhs.is_nan()).choose(lhs, rhs),
    arith.MinimumFOp: lambda lhs, rhs: (lhs.less(rhs) | lhs.is_nan()).choose(lhs, rhs),
    math.CopySignOp: _copy_sign,
    math.AbsFOp: _instruction(alu.FAbsOp),
    math.SqrtOp: _instruction(alu.SqrtOp),
    math.FloorOp: _instruction(alu.FloorOp),
    math.CeilOp: _instruction(alu.CeilOp),
    math.TruncOp: _instruction(alu.TruncOp),
    math.RoundEvenOp: _instruction(alu.RoundEvenOp),
    math.FmaOp: _instruction(alu.FmaOp),
}
_INTEGER_PREDICATES: dict[str, Formula] = {
    "eq": lambda lhs, rhs: lhs.equals(rhs),
    "slt": lambda lhs, rhs: lhs.less(rhs),
    "sgt": lambda lhs, rhs: rhs.less(lhs),
    "ult": lambda lhs, rhs: lhs.less_unsigned(rhs),
    "ugt": lambda lhs, rhs: rhs.less_unsigned(lhs),
}
_INTEGER_OPPOSITES = {"ne": "eq", "sge": "slt", "sle": "sgt", "uge": "ult", "ule": "ugt"}
_FLOAT_PREDICATES: dict[str, Formula] = {
    "false": lambda lhs, rhs: lhs.less(lhs),
    "oeq": lambda lhs, rhs: lhs.equals(rhs),
    "olt": lambda lhs, rhs: lhs.less(rhs),
    "ogt": lambda lhs, rhs: rhs.less(lhs),
    "ole": lambda lhs, rhs: lhs.apply(alu.FOrdLessThanEqualOp, rhs),
    "oge": lambda lhs, rhs: rhs.apply(alu.FOrdLessThanEqualOp, lhs),
    "one": lambda lhs, rhs: lhs.less(rhs) | rhs.less(lhs),
    "uno": lambda lhs, rhs: lhs.is_nan() | rhs.is_nan(),
}
_FLOAT_OPPOSITES = {
    "true": "false",
    "une": "oeq",
    "uge": "olt",
    "ule": "ogt",
    "ugt": "ole",
    "ult": "oge",
    "ueq": "one",
    "ord": "uno",
}


def combine(kind: type[Operation], lhs: Term, rhs: Term) -> Term:
    """A binary op on terms whose type the target has."""
    return (_FLOAT.get(kind) or _INTEGER[kind])(lhs, rhs)


def _integer_op(op: arith.Elementwise, site: Site) -> Term:
    numbers, type, kind = site.kernel.numbers, element_type(op.result.type), op.__class__
    operands = site.operands
    if type is I1 and kind in (arith.AndIOp, arith.OrIOp, arith.XOrIOp):
        return _INTEGER[kind](*operands)
    if type is I1:
        operands = [operand.as_number(I32, -1) for operand in operands]
    if kind in _UNSIGNED:
        operands = [numbers.zero_extended(operand, type) for operand in operands]
    if kind in DIVISIONS and type is not INDEX and (operands[1].known or 0) <= 0:
        operands[1] = _safe_divisor(operands[0], operands[1], signed=kind not in _UNSIGNED)
    result = _INTEGER[kind](*operands)
    return result if kind in _WIDTH_PRESERVING and type is not I1 else numbers.wrapped(result, type)


def _float_op(op: arith.Elementwise, site: Site) -> Term:
    numbers, type = site.kernel.numbers, element_type(op.result.type)
    if numbers.width(type) >= 32:
        return _FLOAT[op.__class__](*site.operands)
    operands = [numbers.float_as(operand, type, F32) for operand in site.operands]
    return numbers.float_as(_FLOAT[op.__class__](*operands), F32, type)


def _compare_integers(op: arith.CmpIOp, site: Site) -> Term:
    lhs, rhs = site.operands
    if lhs.element is I1:
        lhs, rhs = lhs.as_number(I32, -1), rhs.as_number(I32, -1)
    if opposite := _INTEGER_OPPOSITES.get(op.predicate):
        return ~_INTEGER_PREDICATES[opposite](lhs, rhs)
    return _INTEGER_PREDICATES[op.predicate](lhs, rhs)


def _compare_floats(op: arith.CmpFOp, site: Site) -> Term:
    if opposite := _FLOAT_OPPOSITES.get(op.predicate):
        return ~_FLOAT_PREDICATES[opposite](*site.operands)
    return _FLOAT_PREDICATES[op.predicate](*site.operands)


def _select(op: arith.SelectOp, site: Site) -> Term:
    condition, if_true, if_false = site.operands
    return condition.choose(if_true, if_false)


def _constant(op: arith.ConstantOp, site: Site) -> Term:
    numbers, type = site.kernel.numbers, op.result.type
    assert isinstance(op.value, IntegerAttr | FloatAttr | ElementsAttr)
    value: Any = op.value.array if isinstance(op.value, ElementsAttr) else op.value.value
    if element_type(type) is INDEX and numbers.width(INDEX) == 32:
        value = np.clip(value, -(2**31), 2**31 - 1)
    if numbers.held(type) is WORD_PAIR and numbers.width(element_type(type)) == 64:
        value = [value, value >> 32]
    return site.code.constant(value, numbers.held(type))


def _cast(op: arith.CastOp, site: Site) -> Term:
    numbers, (term,) = site.kernel.numbers, site.operands
    source, target = element_type(op.operand.type), element_type(op.result.type)
    match op:
        case arith.ExtSIOp() | arith.ExtUIOp() | arith.TruncIOp():
            return numbers.resized(term, source, target, not isinstance(op, arith.ExtUIOp))
        case arith.IndexCastOp():
            return numbers.index_cast(term, source, target)
        case arith.SIToFPOp() | arith.UIToFPOp():
            return numbers.integer_to_float(term, source, target, isinstance(op, arith.SIToFPOp))
        case arith.FPToSIOp() | arith.FPToUIOp():
            return numbers.float_to_integer(term, target, isinstance(op, arith.FPToSIOp))
        case arith.ExtFOp() | arith.TruncFOp():
            return numbers.float_as(term, source, target)
    assert isinstance(op, arith.BitcastOp)
    return numbers.bitcast(term, source, target)


def _dot_bytes(op: nn.DotBytesOp, site: Site) -> Term:
    unsigned, signed, total = site.operands
    words = zip(signed.lanes(), unsigned.lanes(), strict=True)
    sums = [site.code.emit(alu.SUDotOp, *pair, 0) for pair in words]
    return total + (site.code.vector(sums) if len(sums) > 1 else sums[0])


ARITHMETIC_RULES: dict[type[Operation], Rule] = {
    **dict.fromkeys(_INTEGER, _integer_op),
    **dict.fromkeys(_FLOAT, _float_op),
    arith.CmpIOp: _compare_integers,
    arith.CmpFOp: _compare_floats,
    arith.SelectOp: _select,
    arith.ConstantOp: _constant,
    arith.CastOp: _cast,
    nn.DotBytesOp: _dot_bytes,
}
