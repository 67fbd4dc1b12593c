"""f16 and bf16 as the f32 of the same value, and as their own 16 bits."""

import math

from variform.codegen.spirv.conversion.terms import Term
from variform.dialects.spirv import arithmetic as alu
from variform.ir.interning import Type
from variform.ir.types import BF16, F32, I32, VectorType

_F32_PAIR = VectorType((2,), F32)
_EXPONENT_BITS = 0x7F80_0000
_FRACTION_WIDTH = 23
_F16_FRACTION_WIDTH = 10
_F16_LARGEST = 65504.0


def _power_of_two(exponent: int) -> int:
    return exponent + 127 << _FRACTION_WIDTH


def rounded(single: Term, half: Type) -> Term:
    """The nearest value that the type has. Vulkan's own conversion may round towards zero."""
    bits = single.bitcast(I32)
    if half is BF16:
        nearest = bits + 0x7FFF + (bits.shift_right_unsigned(16) & 1)
        return (single.is_nan().choose(bits | 0x40_0000, nearest) & ~0xFFFF).bitcast(F32)
    binade = (bits & _EXPONENT_BITS).maximum(_power_of_two(-14)).minimum(_power_of_two(16))
    spacing = binade - (_F16_FRACTION_WIDTH << _FRACTION_WIDTH)
    inverse = spacing.like(2 * _power_of_two(0)) - spacing
    steps = (single.apply(alu.FAbsOp) * inverse.bitcast(F32)).apply(alu.RoundEvenOp)
    magnitude = steps * spacing.bitcast(F32)
    magnitude = (
        magnitude.like(_F16_LARGEST).less(magnitude).choose(single.like(math.inf), magnitude)
    )
    return (magnitude.bitcast(I32) | bits & -(2**31)).bitcast(F32)


def from_bits(words: Term, half: Type) -> Term:
    """From the low half of each word."""
    if half is BF16:
        return (words << 16).bitcast(F32)
    pairs = (word.apply(alu.UnpackHalf2x16Op, type=_F32_PAIR) for word in words.lanes())
    return words.code.vector([pair.lane(0) for pair in pairs])


def to_bits(single: Term, half: Type) -> Term:
    """To the low half of each word, whose high half is zero. The value must need no rounding."""
    if half is BF16:
        return single.bitcast(I32).shift_right_unsigned(16)
    # SwiftShader's PackHalf2x16 makes an infinity of a NaN.
    bits = single.bitcast(I32)
    magnitude = bits & 2**31 - 1
    kept = _FRACTION_WIDTH - _F16_FRACTION_WIDTH
    normal = magnitude - _power_of_two(-15) >> kept
    subnormal = (magnitude.bitcast(F32) * 2.0**24).convert(alu.ConvertFToSOp, I32)
    finite = magnitude.less(_power_of_two(-14)).choose(subnormal, normal)
    unsigned = magnitude.less(_EXPONENT_BITS).choose(finite, magnitude >> kept & 0x7FFF)
    return unsigned | bits >> 16 & 0x8000
