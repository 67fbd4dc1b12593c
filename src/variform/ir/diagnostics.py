"""Errors that point at IR."""

from variform.errors import CompileError
from variform.ir.locations import UNKNOWN, Location


class IRError(CompileError):
    """Something is wrong at a location in the IR."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(location, message)
        self.location = location
        self.message = message

    def __str__(self) -> str:
        return self.message if self.location is UNKNOWN else f"{self.location}: {self.message}"
