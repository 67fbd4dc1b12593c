"""C structures that keep alive what they point at."""

import ctypes
from collections.abc import Sequence
from typing import Any, ClassVar


class Struct(ctypes.Structure):
    """A pointer field may be given a structure, a ctypes array or a list of structures."""

    structure_type: ClassVar[int | None] = None

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        self._kept: list[Any] = []
        if self.structure_type is not None:
            self.sType = self.structure_type
        for name, value in fields.items():
            self.set(name, value)

    def set(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            raise TypeError(f"{type(self).__name__} has no field {name}")
        self._kept.append(value)
        if isinstance(value, list):
            value = array_of(value) if value else None
            self._kept.append(value)
        if isinstance(value, Struct | ctypes.Array) and not isinstance(getattr(self, name), Struct):
            value = ctypes.addressof(value)
        setattr(self, name, value)

    @property
    def _as_parameter_(self) -> Any:
        """Vulkan takes every structure by its address."""
        return ctypes.byref(self)


def array_of(structures: Sequence[Struct]) -> Any:
    """A C array of copies. The originals must outlive it, since they keep their targets alive."""
    return (type(structures[0]) * len(structures))(*structures)


def chain(structures: Sequence[Struct]) -> Struct | None:
    """Links structures through `pNext`, and gives the first."""
    following = None
    for structure in reversed(structures):
        structure.set("pNext", following)
        following = structure
    return following


def handles(*values: int) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def strings(values: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(values))(*(value.encode() for value in values))
