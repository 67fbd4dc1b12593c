"""Errors and remarks that point at IR."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from variform.errors import CompileError
from variform.ir.locations import UNKNOWN, Location

Severity = Literal["error", "warning", "remark", "note"]
Note = tuple[Location, str]


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    location: Location
    message: str
    notes: tuple[Note, ...] = ()


class IRError(CompileError):
    """Something is wrong at a location in the IR. `notes` point at related places."""

    def __init__(self, location: Location, message: str, notes: Iterable[Note] = ()) -> None:
        self.location = location
        self.message = message
        self.notes = tuple(notes)
        super().__init__(location, message, self.notes)

    @property
    def diagnostic(self) -> Diagnostic:
        return Diagnostic("error", self.location, self.message, self.notes)

    def at(self, location: Location) -> "IRError":
        """This error, placed at `location` if it has no place yet."""
        return IRError(location, self.message, self.notes) if self.location is UNKNOWN else self

    def __str__(self) -> str:
        notes = [f"\n{_placed(location, f'note: {text}')}" for location, text in self.notes]
        return _placed(self.location, self.message) + "".join(notes)


def _placed(location: Location, message: str) -> str:
    return message if location is UNKNOWN else f"{location}: {message}"


def _print(diagnostic: Diagnostic) -> None:
    text = f"{diagnostic.severity}: {diagnostic.message}"
    print(_placed(diagnostic.location, text), file=sys.stderr)


_handler: ContextVar[Callable[[Diagnostic], Any]] = ContextVar("handler", default=_print)


def report(diagnostic: Diagnostic) -> None:
    """Hands over a diagnostic that doesn't stop the work. By default it is printed."""
    _handler.get()(diagnostic)


@contextmanager
def handling_diagnostics(handler: Callable[[Diagnostic], Any]) -> Iterator[None]:
    """Sends what this thread reports to `handler`, for the length of a `with` block."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
