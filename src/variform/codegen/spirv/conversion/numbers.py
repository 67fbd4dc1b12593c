"""Moving between the types that a kernel names and the types that hold them.

A narrow integer that is held in a word is always sign-extended.
"""

from variform.codegen.spirv.conversion import halves
from variform.codegen.spirv.conversion.terms import Code, Term
from variform.codegen.spirv.conversion.types import WORD_PAIR, SpirvTypeConverter
from variform.codegen.spirv.conversion.wide import Wide
from variform.dialects.spirv import arithmetic as alu
from variform.ir.core import Value
from variform.ir.interning import Type
from variform.ir.types import F16, F32, F64, I1, I32, INDEX, FloatType, bit_width, element_type


class Numbers:
    """Each method takes scalar types as the kernel has them, and terms as they are held."""

    def __init__(self, converter: SpirvTypeConverter, rounds_to_nearest: bool = False) -> None:
        """`rounds_to_nearest` says that the device's own conversion to f16 will."""
        self._converter, self._rounds_to_nearest = converter, rounds_to_nearest
        self.held = converter.convert

    def width(self, type: Type) -> int:
        return bit_width(self._converter.index if type is INDEX else type)

    def term(self, code: Code, value: Value, type: Type) -> Term:
        is_wide = self.held(element_type(type)) is WORD_PAIR
        return Wide(code, value) if is_wide else Term(code, value)

    def zero_extended(self, term: Term, type: Type) -> Term:
        width = self.width(type)
        return term & (1 << width) - 1 if width < term.bits else term

    def wrapped(self, term: Term, type: Type) -> Term:
        """Brings the result of arithmetic on a wider integer back into a type's range."""
        if type is I1:
            return (term & 1).equals(1)
        spare = term.bits - self.width(type)
        return term << spare >> spare if spare else term

    def resized(self, term: Term, source: Type, target: Type, signed: bool) -> Term:
        """An integer as another integer type."""
        if source is I1:
            term, source = term.as_number(I32, -1 if signed else 1), I32
        elif not signed:
            term = self.zero_extended(term, source)
        held = I32 if target is I1 else self.held(target)
        conversion = alu.SConvertOp if signed else alu.UConvertOp
        if isinstance(term, Wide):
            term = term if held is WORD_PAIR else term.lane(0).convert(conversion, held)
        elif held is WORD_PAIR:
            low = term.convert(conversion, I32)
            term = Wide.of(low, low >> 31 if signed else low.like(0))
        else:
            term = term.convert(conversion, held)
        return self.wrapped(term, target) if self.width(target) < self.width(source) else term

    def index_cast(self, term: Term, source: Type, target: Type) -> Term:
        """A number too large for an index saturates, so that a bounds check still rejects it."""
        if target is INDEX and self.width(source) > self.width(INDEX):
            term = term.maximum(-(2**31)).minimum(2**31 - 1)
        return self.resized(term, source, target, signed=True)

    def float_as(self, term: Term, source: Type, target: Type) -> Term:
        if self._rounds_to_nearest and source is F32 and self.held(target) is F16:
            return term.convert(alu.FConvertOp, F16)
        if bit_width(target) < 32 and source is not target:
            term = halves.rounded(term.convert(alu.FConvertOp, F32), target)
        return term.convert(alu.FConvertOp, self.held(target))

    def integer_to_float(self, term: Term, source: Type, target: Type, signed: bool) -> Term:
        real = F64 if target is F64 else F32
        if isinstance(term, Wide):
            return self.float_as(term.to_float(real, signed), real, target)
        if self.width(source) < 32:
            term, signed = self.resized(term, source, I32, signed), True
        kind = alu.ConvertSToFOp if signed else alu.ConvertUToFOp
        return self.float_as(term.convert(kind, real), real, target)

    def float_to_integer(self, term: Term, target: Type, signed: bool) -> Term:
        if term.bits < 32:
            term = term.convert(alu.FConvertOp, F32)
        if self.held(target) is WORD_PAIR:
            return Wide.truncating(term)
        if self.width(target) < 32:
            return self.resized(term.convert(alu.ConvertFToSOp, I32), I32, target, signed=True)
        return term.convert(alu.ConvertFToSOp if signed else alu.ConvertFToUOp, self.held(target))

    def bitcast(self, term: Term, source: Type, target: Type) -> Term:
        if bit_width(source) < 32:
            return self.from_word(self.to_word(term, source), target)
        if self.held(target) is WORD_PAIR and source is F64:
            return Wide(term.code, term.apply(alu.BitcastOp, type=WORD_PAIR).value)
        if isinstance(term, Wide):
            return term.code.emit(alu.BitcastOp, term, type=F64) if target is F64 else term
        return term.bitcast(self.held(target))

    def to_word(self, term: Term, type: Type) -> Term:
        """A narrow value's bits as they are in memory, in an otherwise empty word."""
        if isinstance(type, FloatType):
            return halves.to_bits(term.convert(alu.FConvertOp, F32), type)
        return self.resized(term, type, I32, signed=False)

    def from_word(self, word: Term, type: Type) -> Term:
        """The narrow value whose bits are lowest in a word."""
        if isinstance(type, FloatType):
            return halves.from_bits(word, type).convert(alu.FConvertOp, self.held(type))
        if type is I1:
            return ~(word & 0xFF).equals(0)
        return self.resized(word, I32, type, signed=True)
