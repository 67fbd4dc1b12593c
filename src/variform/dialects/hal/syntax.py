"""Pieces of syntax that many hal ops share."""

from variform.ir.attributes import IntegerAttr
from variform.ir.core import Operation, Region, Value
from variform.ir.fields import Operands
from variform.ir.interning import Attribute
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.types import I64

NO_FLAGS = '`flags` `(` `"None"` `)`'
BINDINGS = "`bindings` `(` custom<bindings>($buffers, $offsets, $lengths) `)`"
ATTRIBUTES = "attr-dict-with-keyword"


class HasNoFlags(Operation):
    """IREE's op takes flags, and ours only `NO_FLAGS`."""

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {"flags": IntegerAttr(0, I64)}, []

    def drop_implied_parts(self) -> None:
        if self.attributes.pop("flags", None) not in (None, IntegerAttr(0, I64)):
            self.fail("has flags, which are not supported")


def subject(field: str) -> str:
    """`<%value : type>`, the object that an op acts on."""
    return f"`<` typed(${field}) `>`"


def group(word: str, contents: str) -> str:
    """`word(...)`."""
    return f"`{word}` `(` {contents} `)`"


def listed(word: str, field: str) -> str:
    """`word([%a, %b])`."""
    return group(word, f"`[` ${field} `]`")


class BindsRanges(Operation):
    """Lists ranges of buffers, as `BINDINGS` writes them. Subclasses declare the fields."""

    buffers: Operands
    offsets: Operands
    lengths: Operands

    def check(self) -> None:
        if not len(self.buffers) == len(self.offsets) == len(self.lengths):
            self.fail("needs an offset and a length for each buffer")

    def print_bindings(self, printer: Printer) -> str:
        """`[(%buffer : type)[%offset, %length], ...]`, one to a line."""
        rows = [
            f"\n{printer.indent}  ({printer.typed([buffer])})[{printer.values(range)}]"
            for buffer, *range in zip(self.buffers, self.offsets, self.lengths, strict=True)
        ]
        return f"[{','.join(rows)}\n{printer.indent}]" if rows else "[]"

    @classmethod
    def parse_bindings(cls, parser: Parser) -> tuple[list[Value], ...]:
        def row() -> list[Value]:
            parser.expect("(")
            buffer = parser.typed()
            parser.expect(")")
            range = parser.listed("[", parser.operand, "]")
            if (len(buffer), len(range)) != (1, 2):
                parser.fail_after_last_token("expected (%buffer : type)[%offset, %length]")
            return [*buffer, *range]

        rows = parser.listed("[", row, "]")
        return tuple([values[column] for values in rows] for column in range(3))
