"""Objects that are immutable, and equal only when identical: types and attributes, above all."""

import dataclasses
import os
import threading
from typing import Any, ClassVar, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

_T = TypeVar("_T")

# Two threads that each made their own copy of a type would find the copies unequal.
_adding = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_adding.acquire, after_in_parent=_adding.release, after_in_child=_adding.release
    )


def add_instance(instances: WeakValueDictionary[Any, _T], key: object, made: _T) -> _T:
    """Gives the instance that another thread has added meanwhile, if one has."""
    with _adding:
        return instances.setdefault(key, made)


@dataclass_transform(frozen_default=True, eq_default=False)
class _Interning(type):
    """Makes each class a dataclass whose constructor returns one instance per value."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        # Each method that a dataclass generates adds to the time to import, so `Interned` has some.
        cls.__doc__ = cls.__doc__ or name
        dataclasses.dataclass(repr=False, eq=False)(cls)  # type: ignore[arg-type]
        cls._names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        cls._instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
        # Its own `get` is Python code, and as slow as all the rest of a lookup.
        cls._references = cls._instances.data  # type: ignore[attr-defined]

    def __call__(cls: type[_T], *args: Any, **kwargs: Any) -> _T:
        reference = None if kwargs else cls._references.get(args)  # type: ignore[attr-defined]
        found: _T | None = reference and reference()
        if found is None:
            instances = cls._instances  # type: ignore[attr-defined]
            made = type.__call__(cls, *args, **kwargs)
            made._is_made = True
            parameters = made.parameters
            found = add_instance(instances, parameters, made)
            assert found is not None
            if not kwargs and args != parameters:
                instances[args] = found
        return found


class Interned(metaclass=_Interning):
    """Subclasses declare hashable fields, as a dataclass does."""

    _is_made = False

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in type(self)._names])

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_made:
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in type(self)._names)
        return f"{type(self).__qualname__}({', '.join(fields)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parameters


class Attribute(Interned):
    """A compile-time value."""

    # A dialect's own attribute or type names itself here: "hal.buffer".
    name: ClassVar[str] = ""


class Type(Attribute):
    """The type of a value. A type is also an attribute, as `function_type` needs."""
