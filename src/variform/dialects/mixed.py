"""Lists of static integers and `index` values, as slices and loop bounds have them."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from variform.ir.core import Operation, Value
from variform.ir.op_printer import Printer
from variform.ir.syntax_elements import DYNAMIC_ENTRY as DYNAMIC_ENTRY

Mixed = int | Value


def split_mixed(entries: Sequence[Mixed]) -> tuple[list[Value], list[int]]:
    """The operands, and the static list."""
    static = [entry if isinstance(entry, int) else DYNAMIC_ENTRY for entry in entries]
    return [entry for entry in entries if isinstance(entry, Value)], static


def join_mixed(
    values: Iterable[Value], static: Iterable[int], mark: int = DYNAMIC_ENTRY
) -> list[Mixed]:
    remaining = iter(values)
    return [next(remaining) if entry == mark else entry for entry in static]


class MixedList:
    """A property of an op that joins two of its fields: the operands, and the static list."""

    def __init__(self, dynamic: str, static: str) -> None:
        self._fields = attrgetter(dynamic, static)

    def __get__(self, op: Operation, owner: type) -> list[Mixed]:
        return join_mixed(*self._fields(op))


def format_mixed(printer: Printer, entries: Iterable[Mixed]) -> str:
    return ", ".join(str(e) if isinstance(e, int) else printer.value(e) for e in entries)
