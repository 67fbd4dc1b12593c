"""Named ops, and the tables that hold them."""

from collections.abc import Callable

from variform.ir.attributes import StringAttr, SymbolRefAttr
from variform.ir.core import Operation
from variform.ir.diagnostics import IRError

VISIBILITIES = ("public", "private", "nested")


class Symbol(Operation):
    """An op that may have a `sym_name`, by which others refer to it."""

    @property
    def symbol_name(self) -> str | None:
        name = self.attributes.get("sym_name")
        return name.value if isinstance(name, StringAttr) else None

    @property
    def is_public(self) -> bool:
        return self.attributes.get("sym_visibility") in (None, StringAttr("public"))

    def check(self) -> None:
        visibility = self.attributes.get("sym_visibility")
        if visibility is not None and visibility not in [StringAttr(v) for v in VISIBILITIES]:
            self.fail(f"visibility expected to be one of {', '.join(VISIBILITIES)}")


class SymbolTable(Operation):
    """An op whose first region holds symbols with distinct names."""

    def symbols(self) -> dict[str, Symbol]:
        """A snapshot of the table: keep it for repeated look-ups."""
        return {op.symbol_name: op for op in self._members() if op.symbol_name is not None}

    def symbol(self, name: str) -> Symbol | None:
        wanted = StringAttr(name)
        for block in self.regions[0].blocks:
            for op in block:
                if op.attributes.get("sym_name") is wanted and isinstance(op, Symbol):
                    return op
        return None

    def _members(self) -> list[Symbol]:
        return [op for block in self.regions[0].blocks for op in block if isinstance(op, Symbol)]

    def check(self) -> None:
        seen: dict[str | None, Symbol] = {}
        for op in self._members():
            first = seen.setdefault(op.symbol_name, op)
            if op.symbol_name is not None and first is not op:
                message = f"redefinition of symbol named '{op.symbol_name}'"
                note = (first.location, "see existing symbol definition here")
                raise IRError(op.location, message, [note])


class SymbolCache:
    """Resolves many references quickly, while no symbol is added or renamed."""

    def __init__(self) -> None:
        self._tables: dict[SymbolTable, dict[str, Symbol]] = {}

    def lookup(self, user: Operation, reference: SymbolRefAttr | str) -> Operation | None:
        """Resolves a reference in the table nearest to `user`."""
        return _resolve(user, reference, self._symbol)

    def _symbol(self, table: SymbolTable, name: str) -> Symbol | None:
        if table not in self._tables:
            self._tables[table] = table.symbols()
        return self._tables[table].get(name)


class SymbolUser(Operation):
    """An op that refers to symbols."""

    def check_references(self, symbols: SymbolCache) -> None:
        """Runs after every op's `check`."""
        raise NotImplementedError


def lookup_symbol(user: Operation, reference: SymbolRefAttr | str) -> Operation | None:
    """Resolves a reference in the table nearest to `user`."""
    return _resolve(user, reference, SymbolTable.symbol)


def _resolve(
    user: Operation,
    reference: SymbolRefAttr | str,
    find: Callable[[SymbolTable, str], Symbol | None],
) -> Operation | None:
    found: Operation | None = user.enclosing(SymbolTable)
    for name in (reference,) if isinstance(reference, str) else reference.path:
        if not isinstance(found, SymbolTable):
            return None
        found = find(found, name)
    return found
