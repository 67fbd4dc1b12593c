"""Promises that arith and math ops may carry. They are kept, and no pass relies on them."""

from typing import ClassVar, Self

from variform.ir.attribute_parser import AttributeParser
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.fields import OptionalAttr, instance_of
from variform.ir.interning import Attribute

FASTMATH = "(`fastmath` `` stripped($fastmath)^)?"
OVERFLOW = "(`overflow` `` stripped($overflow)^)?"
EXACT = "(`exact` $exact^)?"


class _Flags(Attribute):
    words: ClassVar[tuple[str, ...]]
    flags: tuple[str, ...] = ()

    def print_parameters(self, printer: AttributePrinter) -> str:
        return f"<{','.join(self.flags) or 'none'}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        given = parser.listed("<", lambda: parser.keyword("none", *cls.words), ">")
        return cls(tuple(word for word in cls.words if word in given))


class FastMathAttr(_Flags):
    name = "arith.fastmath"
    words = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "fast")


class OverflowAttr(_Flags):
    name = "arith.overflow"
    words = ("nsw", "nuw")


def fastmath_flags() -> OptionalAttr[FastMathAttr]:
    return OptionalAttr(instance_of(FastMathAttr), default=FastMathAttr())


def overflow_flags() -> OptionalAttr[OverflowAttr]:
    return OptionalAttr(instance_of(OverflowAttr), "overflowFlags", OverflowAttr())
