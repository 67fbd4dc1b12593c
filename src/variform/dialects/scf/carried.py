"""The syntax of the variables that a loop declares."""

from collections.abc import Sequence

from variform.ir.core import Value
from variform.ir.op_parser import Argument, Parser
from variform.ir.op_printer import Printer
from variform.ir.types import INDEX


def print_assignments(printer: Printer, names: Sequence[Value], values: Sequence[Value]) -> str:
    pairs = zip(map(printer.value, names), map(printer.value, values), strict=True)
    return f"({', '.join(map(' = '.join, pairs))})"


def parse_assignments(parser: Parser) -> tuple[list[Argument], list[Value]]:
    """`(%carried = %initial, ...)`. The arguments get their types from `with_types`."""

    def assignment() -> tuple[Argument, Value]:
        argument = parse_variable(parser)
        parser.expect("=")
        return argument, parser.operand()

    pairs = parser.listed("(", assignment, ")")
    return [argument for argument, _ in pairs], [value for _, value in pairs]


def parse_variable(parser: Parser) -> Argument:
    position = parser.start
    return Argument(parser.new_name(), INDEX, position, parser.trailing_location())


def with_types(arguments: Sequence[Argument], values: Sequence[Value]) -> list[Argument]:
    return [a._replace(type=value.type) for a, value in zip(arguments, values, strict=True)]


def parse_carried(parser: Parser, keyword: str) -> tuple[list[Argument], list[Value]]:
    if not parser.accept(keyword):
        return [], []
    arguments, inits = parse_assignments(parser)
    parser.expect("->")
    parser.annotate(inits, parser.result_types())
    return with_types(arguments, inits), inits


def print_carried(
    printer: Printer, keyword: str, carried: Sequence[Value], inits: Sequence[Value]
) -> str:
    if not inits:
        return ""
    assignments = print_assignments(printer, carried, inits)
    return f" {keyword}{assignments} -> ({printer.types_of(inits)})"
