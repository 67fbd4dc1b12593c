"""Dialects, and the context that holds those in use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from variform.ir.builtin import ModuleOp, UnrealizedConversionCastOp, UnregisteredOp
from variform.ir.core import Operation
from variform.ir.inlining import INLINE_ANYWHERE, InlinerInterface
from variform.ir.interning import Attribute


@dataclass(frozen=True)
class Dialect:
    """A namespace of ops, and of types and attributes. Defining one registers nothing."""

    name: str
    ops: tuple[type[Operation], ...]
    attributes: tuple[type[Attribute], ...] = ()
    # Without one, a function that holds this dialect's ops is never inlined.
    inliner: InlinerInterface | None = None

    @staticmethod
    def of_module(
        name: str, namespace: Mapping[str, object], inliner: InlinerInterface | None = None
    ) -> "Dialect":
        """Gathers the classes in a module's `globals()` whose names start with the dialect's."""
        classes = [
            member
            for member in namespace.values()
            if isinstance(member, type) and str(vars(member).get("name")).startswith(f"{name}.")
        ]
        return Dialect(
            name,
            tuple(member for member in classes if issubclass(member, Operation)),
            tuple(member for member in classes if issubclass(member, Attribute)),
            inliner,
        )


BUILTIN = Dialect("builtin", (ModuleOp, UnrealizedConversionCastOp), inliner=INLINE_ANYWHERE)


class Context:
    """Knows the builtin dialect, and those that it is handed."""

    def __init__(self, dialects: Iterable[Dialect] = (), allow_unregistered: bool = False) -> None:
        self.allow_unregistered = allow_unregistered
        self._unregistered: dict[str, type[Operation]] = {}
        self.dialects: dict[str, Dialect] = {}
        self.ops: dict[str, type[Operation]] = {}
        self.attributes: dict[str, type[Attribute]] = {}
        for dialect in (BUILTIN, *dialects):
            self.load(dialect)

    def unregistered_op(self, name: str) -> type[Operation]:
        if name not in self._unregistered:
            self._unregistered[name] = type("Unregistered", (UnregisteredOp,), {"name": name})
        return self._unregistered[name]

    def load(self, dialect: Dialect) -> None:
        self.dialects[dialect.name] = dialect
        self.ops.update((op.name, op) for op in dialect.ops)
        self.attributes.update((attribute.name, attribute) for attribute in dialect.attributes)
