"""A form of an ONNX model: the model, with what one call has shown about its inputs.

`adapters.forms` picks the forms, and the importer reads them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from variform.errors import CompileError

# None is a size that stays open.
Dims: TypeAlias = tuple[int | None, ...]

HIGHEST_RANK = 32
# A sequence crosses a module's boundary, a branch or a loop as two tensors: all its elements end
# to end, and a row for each: its number of elements, its sizes, and then -1s.
ROW_LENGTH = 1 + HIGHEST_RANK

_WRONG_GUESS = re.compile(r" \[guess (\w+) is (False|True)\]")


class Given(NamedTuple):
    """What a call gives for one input."""

    name: str
    # One for a tensor, and one for each tensor of a sequence. None for an empty optional.
    shapes: tuple[Dims, ...] | None
    # Each tensor's bytes in hexadecimal, if they are compiled in.
    contents: tuple[str, ...] | None = None
    # A sequence of any length, all of whose tensors have the one shape.
    is_packed: bool = False


class Form(NamedTuple):
    given: tuple[Given, ...] = ()
    # Names of dimensions that don't stand for one size.
    apart: tuple[str, ...] = ()
    # How the importer's guesses come out, by their keys.
    facts: tuple[tuple[str, bool], ...] = ()


class Formed(NamedTuple):
    """What the compiler takes in place of a plain model. `model` is a path or a `ModelProto`."""

    model: Any
    form: Form


class NeedsFormError(CompileError):
    """The model would get further with the `shapes` or the `values` of some inputs fixed.

    If both are empty, it only lacks what every call shows, such as ranks.
    """

    def __init__(
        self,
        message: str,
        shapes: Sequence[str] = (),
        values: Sequence[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.shapes, self.values, self.metadata = list(shapes), list(values), dict(metadata or {})


def part_name(name: str, part: int | str) -> str:
    """The name in a module of one of the tensors that stand for a sequence or an optional."""
    return f"{name}[{part}]"


def shape_row(count: Any, shape: Sequence[Any]) -> list[Any]:
    return [count, *shape, *[-1] * (HIGHEST_RANK - len(shape))]


def guess_mark(key: str, guess: bool) -> str:
    """Ends the message of the check that fails where a guess is wrong."""
    return f" [guess {key} is {guess}]"


def corrected_guess(message: str) -> tuple[str, bool] | None:
    """The fact that a failed call has shown, if a wrong guess failed it."""
    found = _WRONG_GUESS.search(message)
    return found and (found[1], found[2] == "False")


def without_guess(message: str) -> str:
    return _WRONG_GUESS.sub("", message)
