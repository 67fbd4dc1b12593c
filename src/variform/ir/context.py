"""Dialects, and the context that holds those in use."""

import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType

from variform.ir.builtin import ModuleOp, UnrealizedConversionCastOp, UnregisteredOp
from variform.ir.core import Operation
from variform.ir.interning import Attribute


class DialectInterface:
    """A dialect's part in a transformation, such as `inlining.InlinerInterface`."""


@dataclass(frozen=True)
class Dialect:
    """A namespace of ops, and of types and attributes. Defining one registers nothing."""

    name: str
    ops: tuple[type[Operation], ...]
    attributes: tuple[type[Attribute], ...] = ()
    # Without one, a function that holds this dialect's ops is never inlined.
    inliner: DialectInterface | None = None

    @staticmethod
    def of_module(
        name: str, namespace: Mapping[str, object], inliner: DialectInterface | None = None
    ) -> "Dialect":
        """Gathers the dialect's classes from a module's `globals()`, and from the lists there."""
        return _gather(name, namespace.values(), inliner)

    @staticmethod
    def of_modules(
        name: str, modules: Iterable[ModuleType], inliner: DialectInterface | None = None
    ) -> "Dialect":
        """As `of_module`, for a dialect that is declared in several."""
        members = [member for module in modules for member in vars(module).values()]
        return _gather(name, members, inliner)


def _gather(name: str, members: Iterable[object], inliner: DialectInterface | None) -> Dialect:
    classes = dict.fromkeys(
        member
        for entry in members
        for member in (entry if isinstance(entry, list) else [entry])
        if isinstance(member, type) and str(vars(member).get("name")).startswith(f"{name}.")
    )
    return Dialect(
        name,
        tuple(member for member in classes if issubclass(member, Operation)),
        tuple(member for member in classes if issubclass(member, Attribute)),
        inliner,
    )


BUILTIN = Dialect("builtin", (ModuleOp, UnrealizedConversionCastOp))


@dataclass(frozen=True)
class LazyDialect:
    """A dialect that is imported when some text first uses it. `home` is "module:VARIABLE"."""

    name: str
    home: str


class Context:
    """Knows the builtin dialect, and those that it is handed."""

    def __init__(
        self, dialects: Iterable[Dialect | LazyDialect] = (), allow_unregistered: bool = False
    ) -> None:
        self.allow_unregistered = allow_unregistered
        self._dialects = {dialect.name: dialect for dialect in (BUILTIN, *dialects)}
        self._ops: dict[str, type[Operation]] = {}
        self._unregistered: dict[str, type[Operation]] = {}

    def dialect(self, name: str) -> Dialect | None:
        """The dialect of this name, or that of the op, type or attribute of this name."""
        found = self._dialects.get(name.partition(".")[0])
        if isinstance(found, LazyDialect):
            loaded: Dialect = pkgutil.resolve_name(found.home)
            found = self._dialects[found.name] = loaded
        return found

    def dialects(self) -> list[Dialect]:
        return list(filter(None, map(self.dialect, sorted(self._dialects))))

    def op(self, name: str) -> type[Operation] | None:
        if name not in self._ops and (dialect := self.dialect(name)):
            self._ops.update((op.name, op) for op in dialect.ops)
        return self._ops.get(name)

    def attribute(self, name: str) -> type[Attribute] | None:
        dialect = self.dialect(name)
        return (
            next((kind for kind in dialect.attributes if kind.name == name), None)
            if dialect
            else None
        )

    def unregistered_op(self, name: str) -> type[Operation]:
        if name not in self._unregistered:
            self._unregistered[name] = UnregisteredOp.named(name)
        return self._unregistered[name]
