"""Named ops, and the tables that hold them."""

from variform.ir.attributes import StringAttr, SymbolRefAttr
from variform.ir.core import Operation


class Symbol(Operation):
    """An op that may have a `sym_name`, by which others refer to it."""

    @property
    def symbol_name(self) -> str | None:
        name = self.attributes.get("sym_name")
        return name.value if isinstance(name, StringAttr) else None

    @property
    def is_public(self) -> bool:
        return self.attributes.get("sym_visibility") in (None, StringAttr("public"))


class SymbolTable(Operation):
    """An op whose first region holds symbols with distinct names."""

    def symbols(self) -> dict[str, Symbol]:
        """A snapshot of the table: keep it for repeated look-ups."""
        return {op.symbol_name: op for op in self._members() if op.symbol_name is not None}

    def _members(self) -> list[Symbol]:
        return [op for block in self.regions[0].blocks for op in block if isinstance(op, Symbol)]

    def check(self) -> None:
        seen = set()
        for op in self._members():
            if op.symbol_name is not None and op.symbol_name in seen:
                op.fail(f"redefinition of symbol named '{op.symbol_name}'")
            seen.add(op.symbol_name)


def lookup_symbol(user: Operation, reference: SymbolRefAttr | str) -> Operation | None:
    """Resolves a reference in the table nearest to `user`."""
    found: Operation | None = user.enclosing(SymbolTable)
    for name in (reference,) if isinstance(reference, str) else reference.path:
        found = found.symbols().get(name) if isinstance(found, SymbolTable) else None
    return found
