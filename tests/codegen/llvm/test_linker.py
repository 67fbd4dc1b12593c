import ctypes

import ml_dtypes
import numpy as np
import pytest

from variform.codegen.llvm.executor import link_for
from variform.codegen.llvm.host.floats import FLOAT_BUILTINS
from variform.codegen.llvm.machine import compile_assembly, compile_object
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.errors import CompileError
from variform.runtime.cpu.image import MappedImage
from variform.runtime.devices import architecture

# The plainest target calls the most helpers.
PLAINEST = [t for t in CPU_TARGETS.values() if t.architecture == architecture()][-1]
TYPES = {
    np.float16: "half",
    ml_dtypes.bfloat16: "i16",
    np.float32: "float",
    np.float64: "double",
}

ELEMENTWISE = """
define void @f(ptr %source, ptr %target, i64 %count) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %from = getelementptr {source}, ptr %source, i64 %i
  %to = getelementptr {target}, ptr %target, i64 %i
  %x = load {source}, ptr %from
  %y = {expression}
  store {target} %y, ptr %to
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %exit
exit:
  ret void
}}
"""


def apply(expression, values, dtype):
    types = {"source": TYPES[values.dtype.type], "target": TYPES[dtype]}
    text = FLOAT_BUILTINS + ELEMENTWISE.format(expression=expression.format(**types), **types)
    image = link_for(PLAINEST, [compile_object(text, PLAINEST)])
    mapped, result = MappedImage(image.data), np.empty(len(values), dtype)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 3)(mapped.address + image.symbols["f"])
    function(values.ctypes.data, result.ctypes.data, len(values))
    return result


def assert_same_bits(actual, expected):
    numbers = expected == expected
    np.testing.assert_array_equal(actual != actual, ~numbers)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[numbers], expected.view(bits)[numbers])


def every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_every_half_widens_exactly(wide):
    widened = apply("fpext {source} %x to {target}", every(np.float16), wide)
    assert_same_bits(widened, every(np.float16).astype(wide))


@pytest.mark.parametrize(
    ("wide", "narrow", "expression"),
    [
        (np.float32, np.float16, "fptrunc float %x to half"),
        (np.float64, np.float16, "fptrunc double %x to half"),
        (np.float64, ml_dtypes.bfloat16, "call i16 @nearest_bf16(double %x)"),
    ],
)
@np.errstate(all="ignore")
def test_narrowing_rounds_to_nearest_even_around_every_tie(wide, narrow, expression):
    count = int(np.array(np.inf, narrow).view(np.uint16))
    bits = np.arange(count, dtype=np.uint16)
    exact = bits.view(narrow).astype(np.float64)
    ties = (exact + np.append(np.diff(exact), exact[-1] - exact[-2]) / 2).astype(wide)
    below, above = np.nextafter(ties, wide(0)), np.nextafter(ties, wide(np.inf))
    special = np.array([np.inf, np.finfo(wide).max, np.nan], wide)
    values = np.concatenate([exact.astype(wide), below, ties, above, special])
    expected = np.concatenate([bits, bits, bits + bits % 2, bits + 1, [count, count, count + 1]])
    for sign, sign_bit in (1, 0), (-1, 0x8000):
        actual = apply(expression, values * wide(sign), narrow)
        assert_same_bits(actual, (expected | sign_bit).astype(np.uint16).view(narrow))


@pytest.mark.parametrize("divisor", [1.75, -3e-300, 5e-324, 1e308, 0.0, np.inf, np.nan])
@np.errstate(all="ignore")
def test_the_remainder_is_exact(divisor):
    bits = np.random.default_rng(0).integers(0, 2**64, 500, np.uint64)
    values = np.concatenate([bits.view(np.float64), np.linspace(-7, 7, 57), [-0.0, np.inf]])
    expression = f"frem double %x, 0x{int(np.float64(divisor).view(np.uint64)):016X}"
    assert_same_bits(apply(expression, values, np.float64), np.fmod(values, divisor))


@pytest.mark.parametrize("target", CPU_TARGETS.values(), ids=CPU_TARGETS)
def test_any_other_symbol_is_an_error(target):
    text = "declare void @elsewhere()\n define void @f() { call void @elsewhere()\n ret void }"
    with pytest.raises(CompileError, match="calls 'elsewhere'"):
        link_for(target, [compile_object(text, target)])


@pytest.mark.parametrize(
    ("name", "register"),
    [("x86-64-v4", "zmm"), ("x86-64-v3", "ymm"), ("x86-64-v2", "xmm"), ("aarch64", ".4s")],
)
def test_each_target_uses_its_widest_registers(name, register):
    vector = "<16 x float>"
    text = ELEMENTWISE.format(source=vector, target=vector, expression=f"fmul {vector} %x, %x")
    assembly = compile_assembly(text, CPU_TARGETS[name])
    assert [each for each in ("zmm", "ymm", "xmm", ".4s") if each in assembly] == [register]
