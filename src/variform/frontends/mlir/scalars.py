"""Scalar code: the ops that back ends lack, and values that pass between the host and kernels."""

import math as constants
from collections.abc import Callable

from variform.dialects import arith, cf, flow, linalg, math, scf, tensor
from variform.dialects.linalg.scalars import convert
from variform.dialects.sizes import SizeEmitter
from variform.frontends.mlir.tensors import generate
from variform.host_ops import HOST_OPS
from variform.ir.builder import Builder
from variform.ir.core import BlockArgument, Operation, Value
from variform.ir.interning import Type
from variform.ir.traits import constant_of
from variform.ir.types import F64, I32, I64, INDEX, FloatType, IntegerType, TensorType, bit_width
from variform.transforms.math.scalar import Scalar, copysign

_PROMISES = ("fastmath", "overflowFlags", "isExact")
_Expansion = Callable[..., Scalar]


def _ceil_divide(floor: type[Operation], remainder: type[Operation]) -> _Expansion:
    def expand(lhs: Scalar, rhs: Scalar) -> Scalar:
        is_inexact = lhs.call(remainder, rhs).differs(0)
        quotient = lhs.call(floor, rhs)
        return is_inexact.select(quotient + 1, quotient)

    return expand


def _is_nan(x: Scalar) -> Scalar:
    return x.emit(arith.CmpFOp("uno", x.value, x.value))


def _skipping_nan(extremum: _Expansion) -> _Expansion:
    return lambda a, b: extremum(_is_nan(a).select(b, a), _is_nan(b).select(a, b))


def _round(x: Scalar) -> Scalar:
    whole = x.call(math.TruncOp)
    fraction = abs(x - whole)
    away = whole + copysign(x.like(1), x)
    return (fraction >= 0.5).select(away, whole)


def _in_f64(x: Scalar, compute: _Expansion) -> Scalar:
    if x.value.type is F64:
        return compute(x)
    wide = compute(x.emit(arith.ExtFOp(x.value, type=F64)))
    return x.emit(arith.TruncFOp(wide.value, type=x.value.type))


def _logarithm(base: int) -> _Expansion:
    """In f64, so that a narrower power of the base gives its exponent exactly."""
    return lambda x: _in_f64(x, lambda wide: wide.log() / constants.log(base))


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    count = exponent.value
    known = getattr(constant_of(count), "value", None)
    if known is not None and abs(known) <= 256:
        return base.call(math.PowFOp, known)
    # Only f64 holds the parity of every exponent that could matter.
    count = _resize(base.builder, count, I64) if count.type is INDEX else count
    power = base.emit(arith.SIToFPOp(count, type=F64))
    return _in_f64(base, lambda wide: wide.call(math.PowFOp, power))


_EXPANSIONS: dict[type[Operation], _Expansion] = {
    arith.CeilDivSIOp: _ceil_divide(arith.FloorDivSIOp, arith.RemSIOp),
    arith.CeilDivUIOp: _ceil_divide(arith.DivUIOp, arith.RemUIOp),
    arith.MaxNumFOp: _skipping_nan(Scalar.maximum),
    arith.MinNumFOp: _skipping_nan(Scalar.minimum),
    math.Exp2Op: lambda x: x.like(2).call(math.PowFOp, x),
    math.FPowIOp: _integer_power,
    math.IsFiniteOp: lambda x: abs(x) < constants.inf,
    math.IsInfOp: lambda x: abs(x).equals(constants.inf),
    math.IsNanOp: _is_nan,
    math.Log2Op: _logarithm(2),
    math.Log10Op: _logarithm(10),
    math.RoundOp: _round,
}


def _resize(at: Builder, value: Value, type: Type, signed: bool = True) -> Value:
    """Converts between any two of the integer types and `index`."""
    if value.type is type:
        return value
    if INDEX in (value.type, type):
        if not signed and type is INDEX:
            value = _resize(at, value, I64, signed=False)
        return at.emit(arith.IndexCastOp(value, type=type))
    return convert(at, value, type, signed)


def expand_scalar_ops(function: Operation) -> None:
    for op in function.walk():
        at = Builder.before(op)
        if isinstance(op, arith.Elementwise):
            for key in _PROMISES:
                op.attributes.pop(key, None)
        if isinstance(op, arith.TruncFOp) and op.rounding not in (None, "to_nearest_even"):
            op.fail(f"rounds {op.rounding}, and only to_nearest_even can be compiled")
        if expand := _EXPANSIONS.get(type(op)):
            op.replace_with(expand(*(Scalar(at, each) for each in op.operands)).value)
        elif isinstance(op, arith.IndexCastUIOp):
            op.replace_with(_resize(at, op.operand, op.result.type, signed=False))
        elif isinstance(op, scf.ForOp):
            _count_in_index(op, at)
        elif isinstance(op, cf.AssertOp) and op.enclosing(linalg.GenericOp):
            _assert_by_guard(op)


def _count_in_index(loop: scf.ForOp, at: Builder) -> None:
    type, signed = loop.step.type, not loop.is_unsigned
    if not signed and bit_width(type) == 64:
        loop.fail("counts in 64 unsigned bits, which can't be compiled")
    if type is not INDEX:
        loop.is_unsigned = False
        bounds = [_resize(at, bound, INDEX, signed) for bound in loop.operands[:3]]
        loop.set_operands([*bounds, *loop.inits])
        retype(loop.induction_variable, INDEX, lambda body, value: _resize(body, value, type))


def retype(argument: BlockArgument, type: Type, restore: Callable[[Builder, Value], Value]) -> None:
    """Gives a block argument another type. Its users get what `restore` makes of it."""
    users, argument.type = set(argument.users), type
    assert argument.block.first is not None
    restored = restore(Builder.before(argument.block.first), argument)
    argument.replace_uses(restored, users.__contains__)


def _assert_by_guard(op: cf.AssertOp) -> None:
    """Makes the assertion a guard on the first result, so that it isn't dropped as dead code."""
    if not isinstance(op.parent, linalg.GenericOp):
        op.fail("is under a branch or loop of a structured op's body, which can't be compiled")
    end = op.parent.body.terminator
    value = end.operands[0]
    end.set_operand(
        0, Builder.before(end).emit(flow.GuardOp(op.condition, value, value, op.message))
    )
    op.erase()


def box(at: Builder, value: Value) -> Value:
    """A scalar as a tensor of rank 0. An `index` becomes an `i64`."""
    value = _resize(at, value, I64) if value.type is INDEX else value
    return generate(SizeEmitter(at), (), value.type, lambda body: value)


def unbox(at: Builder, boxed: Value, type: Type) -> Value:
    return _resize(at, at.emit(tensor.ExtractOp(boxed, [])), type)


def place_scalar_ops(function: Operation) -> None:
    """Gives kernels the math that the host lacks, and lets them read the host's scalars."""
    for op in function.find_all(arith.Elementwise):
        if op.name not in HOST_OPS and not op.enclosing(linalg.GenericOp):
            _move_to_kernel(op)
    for fill in function.find_all(linalg.FillOp):
        if constant_of(fill.value) is None:
            fill.replace_with(Builder.before(fill).emit(fill.generalized()))
    for kernel in function.find_all(linalg.GenericOp):
        _drop_scalar_inputs(kernel)
        for value in kernel.captured_values():
            if value.type is not INDEX and not isinstance(value.type, TensorType):
                value.replace_uses(_pass_in(value, kernel), kernel.contains)


def _move_to_kernel(op: arith.Elementwise) -> None:
    at, type = Builder.before(op), op.result.type
    boxed = generate(SizeEmitter(at), (), type, lambda body: body.emit(op.clone()))
    op.replace_with(unbox(at, boxed, type))


def _drop_scalar_inputs(kernel: linalg.GenericOp) -> None:
    inputs, maps = list(kernel.inputs), list(kernel.indexing_maps)
    for position in reversed(range(len(inputs))):
        if not isinstance(inputs[position].type, TensorType):
            kernel.body.arguments[position].replace_uses(inputs.pop(position))
            kernel.body.erase_argument(position)
            del maps[position]
    kernel.inputs, kernel.indexing_maps = inputs, maps


def _pass_in(value: Value, kernel: linalg.GenericOp) -> Value:
    """Passes a host scalar to a kernel as `index` arguments, which hold 32 bits each."""
    assert kernel.body.first is not None
    host, body = Builder.before(kernel), Builder.before(kernel.body.first)
    if constant_of(value) is not None or isinstance(value.producer, tensor.ExtractOp):
        assert value.producer is not None
        return body.emit(value.producer.clone())

    def word(bits: Value) -> Value:
        return _resize(body, _resize(host, _resize(host, bits, I32), INDEX), I32)

    type, width = value.type, bit_width(value.type)
    integer = IntegerType(width)
    bits = host.emit(arith.BitcastOp(value, type=integer)) if isinstance(type, FloatType) else value
    arrived = _resize(body, word(bits), integer, signed=False)
    if width > 32:
        high = word(host.emit(arith.ShRSIOp(bits, host.emit(arith.constant(32, integer)))))
        shifted = arith.ShLIOp(_resize(body, high, integer), body.emit(arith.constant(32, integer)))
        arrived = body.emit(arith.OrIOp(arrived, body.emit(shifted)))
    return body.emit(arith.BitcastOp(arrived, type=type)) if type is not integer else arrived
