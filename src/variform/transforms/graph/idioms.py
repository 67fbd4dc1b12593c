"""Recognizing what exporters spell out with small ops."""

import math as numbers
from collections.abc import Sequence

from variform.builder.generics import Access, BodyBuilder, generate
from variform.builder.views import reshape
from variform.dialects import arith, linalg, math, nn
from variform.dialects.sizes import shape_of
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.ir.interning import Type
from variform.ir.passes import Pass
from variform.ir.traits import constant_of, erase_if_dead
from variform.ir.types import F32, F64
from variform.transforms.graph import roles
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import compute, rewrite

# The coefficient for each tuple of exponents of some variables.
Polynomial = dict[tuple[int, ...], float]

_GELU_ARGUMENTS: dict[type[Operation], Polynomial] = {
    math.ErfOp: {(1,): numbers.sqrt(0.5)},
    math.TanhOp: {(1,): nn.GELU_TANH_SCALE, (3,): nn.GELU_TANH_SCALE * nn.GELU_TANH_CUBIC},
}
# x / 2 + x * s / 2, where s is the erf or the tanh.
_GELU: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
# A few roundings of a constant, by type.
_TOLERANCES: dict[Type, float] = {F32: 1e-6, F64: 1e-14}
_MAX_DEPTH = 6


class SimplifyNormalizations(Pass):
    """Gives a spelled-out LayerNorm or RMSNorm the form that `nn.layer_norm` decomposes into.

    Small powers become products, and a row is multiplied by one `rsqrt` instead of divided.
    """

    name = "simplify-normalizations"

    def run(self, root: Operation) -> None:
        for power in root.find_all(math.PowFOp):
            _multiply_out(power)
        for op in root.find_all(linalg.GenericOp):
            divides = op.block and any(isinstance(inner, arith.DivFOp) for inner in op.body)
            if divides and (nest := Nest.of(op)):
                _hoist_inverse_root(nest)


def _number(value: Value) -> float | None:
    constant = constant_of(value)
    return constant.value if isinstance(constant, FloatAttr) else None


def _multiply_out(op: math.PowFOp) -> None:
    exponent, builder = _number(op.rhs), Builder.before(op)
    if exponent == 2 or (exponent == 3 and op.result.type in (F32, F64)):
        result = op.lhs
        for _ in range(int(exponent) - 1):
            result = builder.emit(arith.MulFOp(result, op.lhs))
        op.replace_with(result)


def _hoist_inverse_root(nest: Nest) -> None:
    """The inverse of a square root neither overflows nor underflows, so this is always safe."""
    division = nest.op.body.terminator.operands[0].producer
    if not isinstance(division, arith.DivFOp) or division.result.type not in (F32, F64):
        return
    divisor = nest.reads.get(division.rhs)
    if divisor is None or len(divisor.loops) == len(nest.sizes) or division.lhs is division.rhs:
        return
    root = roles.producer_of(divisor)
    if root is None or not root.is_elementwise or len(division.rhs.users) > 1:
        return
    square_root = root.op.body.terminator.operands[0].producer
    if not isinstance(square_root, math.SqrtOp):
        return

    def inverse(body: BodyBuilder, _: list[Size]) -> Value:
        result = compute(body, root)[0]
        if isinstance(result.producer, math.SqrtOp):
            return body.emit(math.RsqrtOp(result.producer.operand))
        return body.emit(arith.DivFOp(body.number(1, result.type), result))

    builder = Builder.before(nest.op)
    scale = reshape(builder, generate(builder, root.shape, inverse), shape_of(divisor.tensor))
    key = division.rhs
    division.replace_with(Builder.before(division).emit(arith.MulFOp(division.lhs, key)))
    rewrite(nest.with_read(key, Access(scale, divisor.indices)))


class RecognizeGelu(Pass):
    """Finds GELU by the polynomials around its `erf` or `tanh`, however they are bracketed."""

    name = "recognize-gelu"

    def run(self, root: Operation) -> None:
        for op in root.walk():
            if type(op) in _GELU_ARGUMENTS and op.block and op.results[0].type in _TOLERANCES:
                _recognize_gelu(op)


def _recognize_gelu(sigmoid: Operation) -> None:
    argument, result = sigmoid.operands[0], sigmoid.results[0]
    wanted = _GELU_ARGUMENTS[type(sigmoid)]
    x = next((x for x in _upstream(argument) if _equals(argument, [x], wanted)), None)
    if x is None:
        return
    gelu = next((y for y in _downstream(result) if _equals(y, [x, result], _GELU)), None)
    if gelu is not None and gelu.producer is not None:
        op = nn.GeluOp(x, tanh=isinstance(sigmoid, math.TanhOp))
        gelu.replace_uses(Builder.before(gelu.producer).emit(op))
        erase_if_dead(gelu.producer)


def _upstream(value: Value, depth: int = _MAX_DEPTH) -> list[Value]:
    operands = value.producer.operands if value.producer and depth else ()
    return [value, *(found for operand in operands for found in _upstream(operand, depth - 1))]


def _downstream(value: Value, depth: int = _MAX_DEPTH) -> list[Value]:
    users = [op for op in value.users if depth and isinstance(op, arith.FloatBinaryOp)]
    return [value, *(found for op in users for found in _downstream(op.result, depth - 1))]


def _equals(value: Value, variables: Sequence[Value], wanted: Polynomial) -> bool:
    found, tolerance = _polynomial(value, variables, _MAX_DEPTH), _TOLERANCES[value.type]
    if found is None or found.keys() != wanted.keys():
        return False
    return all(numbers.isclose(found[key], wanted[key], rel_tol=tolerance) for key in wanted)


def _polynomial(value: Value, variables: Sequence[Value], depth: int) -> Polynomial | None:
    if value in variables:
        return {tuple(int(value is variable) for variable in variables): 1.0}
    if (number := _number(value)) is not None:
        return {(0,) * len(variables): number}
    op = value.producer
    if not depth or not isinstance(op, arith.AddFOp | arith.MulFOp | arith.DivFOp):
        return None
    lhs, rhs = (_polynomial(operand, variables, depth - 1) for operand in op.operands)
    if lhs is None or rhs is None:
        return None
    if isinstance(op, arith.AddFOp):
        return {key: lhs.get(key, 0) + rhs.get(key, 0) for key in lhs | rhs}
    if isinstance(op, arith.DivFOp):
        divisor = _number(op.rhs)
        return {key: factor / divisor for key, factor in lhs.items()} if divisor else None
    terms: Polynomial = {}
    for left, left_factor in lhs.items():
        for right, right_factor in rhs.items():
            key = tuple(a + b for a, b in zip(left, right, strict=True))
            terms[key] = terms.get(key, 0) + left_factor * right_factor
    return terms
