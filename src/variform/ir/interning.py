"""The base of types, attributes and locations: immutable, and equal only when identical."""

import dataclasses
from typing import Any, ClassVar, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, eq_default=False)
class _Interning(type):
    """Makes each class a frozen dataclass whose constructor returns one instance per value."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        dataclasses.dataclass(frozen=True, eq=False)(cls)  # type: ignore[arg-type]
        cls._instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()

    def __call__(cls: type[_T], *args: Any, **kwargs: Any) -> _T:
        instances = cls._instances  # type: ignore[attr-defined]
        found: _T | None = None if kwargs else instances.get(args)
        if found is None:
            made = type.__call__(cls, *args, **kwargs)
            found = instances.setdefault(made.parameters, made)
            assert found is not None
            if not kwargs:
                instances[args] = found
        return found


class Attribute(metaclass=_Interning):
    """A compile-time value. Subclasses declare hashable fields, as a dataclass does."""

    # A dialect's own attribute or type names itself here: "hal.buffer".
    name: ClassVar[str] = ""

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parameters


class Type(Attribute):
    """The type of a value. A type is also an attribute, as `function_type` needs."""
