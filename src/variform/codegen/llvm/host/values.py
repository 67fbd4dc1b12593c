"""What a host program's values are while it is lowered: each is a few 64-bit words."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from variform.errors import CompileError
from variform.runtime.cpu.abi import Home


class UnsupportedError(CompileError):
    """The program, which no model's conversion gives, needs the interpreter."""


class Scalar(NamedTuple):
    """An integer as the interpreter holds it, or a float's bits. `text` is its name in LLVM.

    An index that comes from a tensor's elements may be near a limit on purpose, like the end of a
    slice. It `is_unbounded`, and sums with it are exact: they are wide, of 128 bits.
    """

    text: str
    known: Any = None
    is_unbounded: bool = False
    is_wide: bool = False


def integer(number: int) -> Scalar:
    is_wide = not -(2**63) <= number < 2**63
    return Scalar(str(number), number, abs(number) >= 2**61, is_wide)


@dataclass(frozen=True)
class Buffer:
    """It lies `offset` bytes after `base`. `block` is the address of its count of uses, if any."""

    base: Scalar
    size: Scalar
    block: str | None = None
    home: Home = Home.TENSOR
    offset: int = 0


@dataclass(frozen=True)
class View:
    """An entry point's argument has its `position`, and the `rank` that the caller gave it."""

    buffer: Buffer
    shape: tuple[Scalar, ...]
    position: int = -1
    rank: Scalar | None = None


class Binding(NamedTuple):
    """A scalar in place of a buffer names a slot."""

    buffer: Buffer | Scalar
    offset: Scalar
    length: Scalar


class Command(NamedTuple):
    """It runs `items`, in units of 2^`shift`, of the function at `entry` in an image."""

    position: int
    waits: bool
    image: Scalar
    entry: int
    items: Scalar
    shift: int
    scratch_bytes: Scalar
    bindings: list[Binding]
    constants: list[Scalar]
    messages: list[str]


@dataclass
class Commands:
    """`segment` numbers the lists of a program, and `length` counts barriers too."""

    segment: int
    commands: list[Command] = field(default_factory=list)
    length: int = 0
    ends_in_barrier: bool = False
    blocks: dict[str, None] = field(default_factory=dict)


Value = Scalar | Buffer | View | Commands


def blocks_of(value: Value) -> list[str]:
    """The blocks of memory that a value keeps in use."""
    match value:
        case Buffer(block=str() as block) | View(buffer=Buffer(block=str() as block)):
            return [block]
        case Commands():
            return list(value.blocks)
    return []


def rebuilt(like: Value, words: Iterator[str]) -> Value:
    """A value of the same kind and rank, from the words that `HostWriter.words` gives."""
    match like:
        case View():
            buffer = _rebuilt_buffer(words)
            return View(buffer, tuple(Scalar(next(words)) for _ in like.shape))
        case Buffer():
            return replace(_rebuilt_buffer(words), home=Home(like.home is Home.ARENA))
    return Scalar(next(words), is_unbounded=True)


def _rebuilt_buffer(words: Iterator[str]) -> Buffer:
    return Buffer(Scalar(next(words)), Scalar(next(words)), next(words))
