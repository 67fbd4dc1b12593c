"""Where an op came from."""

from collections.abc import Iterable

from variform.ir.interning import Attribute

_DEEPEST_CALL = 12


class Location(Attribute):
    pass


class UnknownLocation(Location):
    def __str__(self) -> str:
        return "<unknown>"


UNKNOWN = UnknownLocation()


class FileLocation(Location):
    """Compared by value: the parser makes one for each op, and has no time to intern them."""

    file: str
    line: int
    column: int

    @staticmethod
    def fresh(file: str, line: int, column: int) -> "FileLocation":
        location = object.__new__(FileLocation)
        location.__dict__.update(file=file, line=line, column=column)
        return location

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FileLocation) and self.parameters == other.parameters

    def __hash__(self) -> int:
        return hash((self.file, self.line, self.column))

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class NameLocation(Location):
    """A node of the source model."""

    label: str
    child: Location = UNKNOWN

    def __str__(self) -> str:
        return self.label


class CallSiteLocation(Location):
    callee: Location
    caller: Location

    def __str__(self) -> str:
        return f"{self.callee}, called from {self.caller}"


class FusedLocation(Location):
    parts: tuple[Location, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.parts))


def called_from(location: Location, call_site: Location) -> Location:
    """The location of an inlined op. Calls further out than `_DEEPEST_CALL` aren't recorded."""
    if _call_depth(location) + _call_depth(call_site) >= _DEEPEST_CALL:
        return location
    return CallSiteLocation(location, call_site)


def _call_depth(location: Location) -> int:
    if not isinstance(location, CallSiteLocation):
        return 0
    return 1 + _call_depth(location.callee) + _call_depth(location.caller)


def fuse_locations(locations: Iterable[Location]) -> Location:
    """One flat location for all of these, without repeats."""
    parts: dict[Location, None] = {}
    for location in locations:
        nested = location.parts if isinstance(location, FusedLocation) else (location,)
        parts.update(dict.fromkeys(nested))
    parts.pop(UNKNOWN, None)
    return FusedLocation(tuple(parts)) if len(parts) > 1 else next(iter(parts), UNKNOWN)
