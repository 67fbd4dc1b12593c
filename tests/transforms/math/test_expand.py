"""The expansions, run op by op through each op's `evaluate`."""

import numpy as np
import pytest

from tests.support import accuracy
from variform.dialects import arith, func, math, nn
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Region
from variform.ir.types import BF16, F16, F32, F64, I32, bit_width, dtype_of
from variform.transforms.math import expand_math

SAMPLES = {F32: 20_000, F64: 3_000}
BACK_END_MATH = {"absf", "absi", "sqrt", "floor", "ceil", "trunc", "roundeven", "copysign", "fma"}

each_type = pytest.mark.parametrize("type", [F32, F64], ids=str)
each_function = pytest.mark.parametrize("kind", accuracy.ULP_BOUNDS, ids=lambda kind: kind.name)


def expanded(types, build):
    block = Block(types)
    builder = Builder(block)
    builder.insert(func.ReturnOp([builder.emit(build(builder, *block.arguments))]))
    expand_math(ModuleOp.create(regions=[Region(block)]))
    return block


def expansion_of(kind, type):
    return expanded([type] * (1 + issubclass(kind, arith.BinaryOp)), lambda _, *xs: kind(*xs))


def evaluate(block, operands, fused=True):
    values = dict(zip(block.arguments, operands, strict=True))
    with np.errstate(all="ignore"):
        for op in block.without_terminator():
            given = [values[operand] for operand in op.operands]
            if isinstance(op, arith.ConstantOp):
                values[op.result] = np.array([op.value.value], dtype_of(op.result.type))
            elif isinstance(op, math.FmaOp) and not fused:
                values[op.result] = given[0] * given[1] + given[2]
            else:
                values[op.result] = op.evaluate(*given)
    return values[block.terminator.operands[0]]


@each_type
@each_function
def test_error_bound_with_and_without_fused_multiply_add(kind, type):
    operands = accuracy.inputs_for(kind, dtype_of(type), SAMPLES[type])
    truth = accuracy.true_values(kind, operands)
    for fused in (True, False):
        errors = accuracy.ulp_errors(evaluate(expansion_of(kind, type), operands, fused), truth)
        accuracy.assert_within(accuracy.ULP_BOUNDS[kind], errors, operands)


@each_function
def test_f32_needs_only_back_end_ops_and_32_bit_types(kind):
    for op in expansion_of(kind, F32).without_terminator():
        dialect, name = op.name.split(".")
        assert name in BACK_END_MATH if dialect == "math" else dialect == "arith"
        assert name != "remf" and bit_width(op.result.type) <= 32


@each_type
@pytest.mark.parametrize("tanh", [False, True])
def test_gelu(type, tanh):
    x = accuracy.unary_inputs(dtype_of(type), SAMPLES[type])
    truth = accuracy.true_gelu(x, tanh)
    block = expanded([type], lambda _, x: nn.GeluOp(x, tanh=tanh))
    for fused in (True, False):
        actual = evaluate(block, [x], fused)
        errors = accuracy.ulp_errors(actual, truth, scale=x)
        accuracy.assert_within(accuracy.GELU_BOUND, errors, [x])
        assert not actual[np.isfinite(x) & (x < -10)].any()


@each_type
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0.5, 1, 2, 3, 4])
def test_small_constant_powers_are_short(type, exponent):
    block = expanded([type], lambda b, x: math.PowFOp(x, b.emit(arith.constant(exponent, type))))
    assert len(list(block)) < 12
    x = accuracy.unary_inputs(dtype_of(type), SAMPLES[type])
    truth = accuracy.true_values(math.PowFOp, [x, np.full_like(x, exponent)])
    errors = accuracy.ulp_errors(evaluate(block, [x]), truth)
    accuracy.assert_within(accuracy.ULP_BOUNDS[math.PowFOp], errors, [x])


@pytest.mark.parametrize("type", [F16, BF16], ids=str)
def test_narrow_floats_are_computed_in_f32(type):
    def build(builder, x, n):
        scaled = builder.emit(arith.MulFOp(x, builder.emit(arith.SIToFPOp(n, type=type))))
        is_less = builder.emit(arith.CmpFOp("olt", x, builder.emit(arith.constant(1, type))))
        return arith.SelectOp(is_less, builder.emit(math.TanhOp(scaled)), x)

    block = expanded([type, I32], build)
    on_narrow = {op.name for op in block if any(value.type is type for value in op.operands)}
    assert on_narrow == {"arith.extf", "arith.select", "func.return"}
    x = np.linspace(-4, 4, 1001).astype(dtype_of(type))
    actual = evaluate(block, [x, np.array([3], np.int32)])
    scaled = (x * x.dtype.type(3)).astype(np.float64)
    np.testing.assert_array_equal(actual, np.where(x < 1, np.tanh(scaled).astype(x.dtype), x))
