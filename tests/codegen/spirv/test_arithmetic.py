"""Every scalar op at every width, native and emulated, against the reference interpreter."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from tests.support.kernels import KernelBuilder
from tests.support.vulkan import BASE, NATIVE, VulkanKernel, find_device
from variform.codegen.spirv.backend import generate_kernel
from variform.dialects import arith, linalg, math, scalar_semantics
from variform.errors import CompileError
from variform.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    bit_width,
    dtype_of,
    type_of_dtype,
)

pytestmark = pytest.mark.usefixtures("validated")

ARITHMETIC_ONLY = replace(BASE, capabilities=("Int8", "Int16", "Float16", "Float64"))
EVERYTHING = replace(NATIVE, capabilities=(*NATIVE.capabilities, "Int8", "Int16", "Float16"))
SETUPS = {
    "words-swiftshader": (BASE, "swiftshader"),
    "words-lavapipe": (BASE, "lavapipe"),
    "storage": (NATIVE, "lavapipe"),
    "arithmetic": (ARITHMETIC_ONLY, "lavapipe"),
    "everything": (replace(EVERYTHING, emulate=False), "lavapipe"),
    "words-gpu": (BASE, "gpu"),
    "storage-gpu": (NATIVE, "gpu"),
}
INTEGERS = (I1, I8, I16, I32, I64)


@pytest.fixture(params=SETUPS)
def check(request):
    target, kind = SETUPS[request.param]
    device = find_device(kind)

    def check(formulas, result, *inputs, tolerance=0):
        """Row i of the result is `formulas[i](emit, *elements)`."""
        types = [result, *(type_of_dtype(array.dtype) for array in inputs)]
        if F64 in types and "Float64" not in target.capabilities:
            return
        kernel = stacked(formulas, result, inputs)
        VulkanKernel(kernel, replace(target, emulate=target.emulate or BF16 in types)).check(
            device, [], inputs, tolerance
        )

    return check


def stacked(formulas, result, inputs):
    def body(emit, *elements):
        row, chosen = emit(linalg.IndexOp(0)), formulas[0](emit, *elements)
        for number, formula in enumerate(formulas[1:], 1):
            is_this = emit(arith.CmpIOp("eq", row, emit(arith.constant(number, INDEX))))
            chosen = emit(arith.SelectOp(is_this, formula(emit, *elements), chosen))
        return chosen

    build = KernelBuilder()
    tensors = [build.input(len(array), element=type_of_dtype(array.dtype)) for array in inputs]
    shape, indexing = (len(formulas), len(inputs[0])), lambda row, i: [[i]] * len(inputs)
    return build.finish(build.generic(shape, 0, tensors, indexing, body, element=result))


def op(kind, *leading, type=None):
    return lambda emit, *operands: emit(kind(*leading, *operands, type=type))


def integers(type):
    """Edges, values around each word boundary, and random ones."""
    if type is I1:
        return np.array([False, True])
    width = bit_width(type)
    powers = [1 << bit for bit in (1, 7, 8, 15, 16, 24, 31, 32, 33, 53, 62, 63) if bit < width]
    edges = [sign * power + step for power in [0, *powers] for sign in (1, -1) for step in (-1, 0)]
    random = np.random.default_rng(width).integers(-(2**63), 2**63, 12)
    wrapped = np.array([edge % 2**64 for edge in (*edges, 1)], np.uint64).astype(np.int64)
    return np.unique(np.concatenate([wrapped, random]).astype(dtype_of(type)))


def pairs(left, right):
    return [
        np.array(side, left.dtype) for side in zip(*itertools.product(left, right), strict=True)
    ]


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_integer_arithmetic(check, type):
    values = integers(type)
    kinds = [arith.AddIOp, arith.SubIOp, arith.MulIOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp]
    kinds += [arith.MinUIOp, arith.MaxUIOp]
    comparisons = [
        lambda emit, a, b, name=name: emit(arith.SelectOp(emit(arith.CmpIOp(name, a, b)), a, b))
        for name in scalar_semantics.INTEGER_PREDICATES
    ]
    if type is not I1:
        kinds += [arith.MinSIOp, arith.MaxSIOp]
        comparisons.append(lambda emit, a, b: emit(math.AbsIOp(a)))
    check([*map(op, kinds), *comparisons], type, *pairs(values, values))


@pytest.mark.parametrize("type", INTEGERS[1:], ids=str)
def test_division_and_shifts(check, type):
    values = integers(type)
    lhs, rhs = pairs(values, values[values != 0])
    rhs[(rhs == -1) & (lhs == values.min())] = 3
    counts = (np.arange(len(lhs)) % bit_width(type)).astype(lhs.dtype)
    divisions = (arith.DivSIOp, arith.DivUIOp, arith.FloorDivSIOp, arith.RemSIOp, arith.RemUIOp)
    shifts = (arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp)
    formulas = [lambda emit, a, b, n, kind=kind: emit(kind(a, b)) for kind in divisions]
    formulas += [lambda emit, a, b, n, kind=kind: emit(kind(a, n)) for kind in shifts]
    formulas += [
        lambda emit, a, b, n, by=by: emit(arith.FloorDivSIOp(a, emit(arith.constant(by, type))))
        for by in (4, 7)
    ]
    check(formulas, type, lhs, rhs, counts)


def test_integer_casts(check):
    def through(narrow, extend):
        return lambda emit, x: emit(extend(emit(arith.TruncIOp(x, type=narrow)), type=I64))

    def between(narrow, wide, extend):
        def formula(emit, x):
            widened = emit(extend(emit(arith.TruncIOp(x, type=narrow)), type=wide))
            return emit(arith.ExtSIOp(widened, type=I64))

        return formula

    extensions = (arith.ExtSIOp, arith.ExtUIOp)
    formulas = [through(narrow, extend) for narrow in INTEGERS[:-1] for extend in extensions]
    types = itertools.combinations(INTEGERS[:-1], 2)
    formulas += [between(narrow, wide, extend) for narrow, wide in types for extend in extensions]
    check(formulas, I64, integers(I64))


@pytest.mark.parametrize("real", [F32, F64], ids=str)
def test_integers_become_the_nearest_float(check, real):
    # These lie at and beside the midpoints between neighbouring floats.
    ties = [
        (2**24 + odd << shift) + step
        for odd in (1, 3)
        for shift in (7, 8, 38)
        for step in (-1, 0, 1)
    ]
    values = np.concatenate([integers(I64), ties, np.negative(ties)])
    formulas = [op(arith.SIToFPOp, type=real), op(arith.UIToFPOp, type=real)]
    formulas += [
        lambda emit, x, narrow=narrow, kind=kind: emit(
            kind(emit(arith.TruncIOp(x, type=narrow)), type=real)
        )
        for narrow in (I1, I8, I16)
        for kind in (arith.SIToFPOp, arith.UIToFPOp)
    ]
    check(formulas, real, values)


def test_floats_lose_their_fraction(check):
    large = np.float32([0, 0.9, 1.5, 2**31, 2**32, 2**32 + 512, 3e12, 2**62, 123456.7])
    check([op(arith.FPToSIOp, type=I64)], I64, np.concatenate([large, -large]))
    check([op(arith.FPToUIOp, type=I64)], I64, np.append(large, np.float32(2**63 + 2**50)))
    check([op(arith.FPToUIOp, type=I8)], I8, np.float32([0, 1.9, 127.5, 128, 255.9]))


def test_float_arithmetic_keeps_nan_and_infinity(check):
    values = np.float32([0.5, -0.5, 1.5, 2.5, -7.25, 3e38, np.inf, -np.inf, np.nan])
    kinds = (arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.MaximumFOp, arith.MinimumFOp)
    unary = (arith.NegFOp, math.AbsFOp, math.FloorOp, math.CeilOp, math.TruncOp, math.RoundEvenOp)
    formulas = [*map(op, kinds), *(lambda emit, a, b, k=kind: emit(k(a)) for kind in unary)]
    formulas += [
        lambda emit, a, b, name=name: emit(arith.UIToFPOp(emit(arith.CmpFOp(name, a, b)), type=F32))
        for name in scalar_semantics.FLOAT_PREDICATES
    ]
    check(formulas, F32, *pairs(values, values), tolerance=1e-7)
    for dtype in (np.float32, np.float64):
        signed = pairs(*[np.array([0.0, -0.0, 2, -np.inf], dtype)] * 2)
        check([op(math.CopySignOp)], type_of_dtype(np.dtype(dtype)), *signed)


def test_math_functions_at_their_extremes(check):
    values = np.float32([100, -100, 0.3, -2, 20, 1e-3, np.inf, -np.inf, np.nan])
    kinds = (math.TanhOp, math.ErfOp, math.ExpOp, math.LogOp, math.SinOp, math.SqrtOp)
    check([op(kind) for kind in kinds], F32, values, tolerance=1e-6)


def test_math_functions_survive_a_driver_that_assumes_finite_floats():
    """Mesa 26 takes `x - x` to be 0 unless it is asked not to."""
    values = np.float32([0.5, 9, np.inf, -np.inf, np.nan])
    kinds = (math.SinOp, math.CosOp, math.TanOp, math.AtanOp, math.AsinOp, math.AsinhOp)
    kinds += (math.SinhOp, math.CoshOp, math.Log1pOp, math.ExpM1Op, math.ErfOp)
    kernel = VulkanKernel(stacked(list(map(op, kinds)), F32, [values]), BASE)
    kernel.check(find_device("new-lavapipe"), [], [values])


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_every_half_keeps_its_value(check, half):
    values = np.arange(2**16, dtype=np.uint16).view(dtype_of(half))[:-1]
    check([op(arith.ExtFOp, type=F32)], F32, values)
    check([lambda emit, x: x], half, values)
    numbers = values[~np.isnan(values.astype(np.float32))]
    check([op(arith.BitcastOp, type=I16)], I16, numbers)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_round_to_nearest_even(check, half):
    exact = np.arange(0, 2**16, 7, dtype=np.uint16).view(half).astype(np.float32)
    following = np.arange(1, 2**16, 7, dtype=np.uint16).view(half).astype(np.float32)
    with np.errstate(all="ignore"):
        middle = exact[: len(following)] / 2 + following / 2
        values = np.concatenate(
            [middle, *(np.nextafter(middle, np.float32(to)) for to in (0, 9e9))]
        )
    values = np.append(values, np.float32([65519, 65520, 1e38, -1e38, 1e-30, np.inf, -np.inf]))
    type = type_of_dtype(np.dtype(half))
    check([op(arith.TruncFOp, type=type)], type, values)


def test_widened_integers_compare_with_constants(check):
    """Mesa 22 gets some of these wrong if they are left to it."""

    def compare(predicate, bound):
        return lambda emit, number: emit(
            arith.CmpIOp(
                predicate, emit(arith.ExtSIOp(number, type=I64)), emit(arith.constant(bound, I64))
            )
        )

    cases = itertools.product(("slt", "sgt"), (-2, 0, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1))
    check(list(itertools.starmap(compare, cases)), I1, integers(I32))


@pytest.mark.parametrize("setup", ["words-swiftshader", "storage", "storage-gpu"])
def test_an_index_beyond_32_bits_saturates(setup):
    target, kind = SETUPS[setup]

    def in_bounds(emit, number):
        index = emit(arith.IndexCastOp(number, type=INDEX))
        return emit(arith.CmpIOp("ult", index, emit(arith.constant(10, INDEX))))

    values = np.array([3, 10, 2**32 + 3, 3 - 2**32, -1])
    VulkanKernel(stacked([in_bounds], I1, [values]), target).check(find_device(kind), [], [values])


def test_a_64_bit_index_is_exact():
    def square(emit, number):
        index = emit(
            arith.AddIOp(emit(arith.IndexCastOp(number, type=INDEX)), emit(linalg.IndexOp(1)))
        )
        return emit(arith.IndexCastOp(emit(arith.MulIOp(index, index)), type=I64))

    values = np.array([3, 2**31, -(2**30), 12345678, 7])
    kernel = VulkanKernel(stacked([square], I64, [values]), replace(NATIVE, index_bits=64))
    kernel.check(find_device("lavapipe"), [], [values])
    with pytest.raises(CompileError, match="64-bit index needs the capability Int64"):
        generate_kernel(kernel.kernel, replace(BASE, index_bits=64))


@pytest.mark.parametrize(
    ("dtype", "emulate", "message"),
    [
        (np.float64, True, "f64 needs the capability Float64"),
        (np.int64, False, "i64 in StorageBuffer memory needs the capability Int64"),
        (np.float16, False, "f16 in StorageBuffer memory needs .* StorageBuffer16BitAccess"),
        (np.bool_, False, "i8 in StorageBuffer memory needs .* StorageBuffer8BitAccess"),
    ],
)
def test_a_missing_type_is_named_with_its_capability(dtype, emulate, message):
    values = np.zeros(4, dtype)
    kernel = stacked([lambda emit, x: x], type_of_dtype(values.dtype), [values])
    with pytest.raises(CompileError, match=message):
        generate_kernel(kernel, replace(BASE, emulate=emulate))
