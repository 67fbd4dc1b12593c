"""Sets of flags, and their two spellings: `"HostVisible|DeviceLocal"` and `hD`."""

from collections.abc import Callable
from enum import Flag
from functools import reduce
from operator import or_
from typing import Any, TypeVar

from variform.ir.attribute_printer import AttributePrinter
from variform.ir.attributes import IntegerAttr
from variform.ir.declaration import Codec
from variform.ir.fields import INT32
from variform.ir.lexer import Lexer
from variform.ir.types import I32

_F = TypeVar("_F", bound=Flag)


class MemoryType(Flag):
    Transient = 0x01
    HostVisible = 0x02
    HostLocal = 0x46
    HostCoherent = 0x04
    HostCached = 0x08
    DeviceVisible = 0x10
    DeviceLocal = 0x30


class Usage(Flag):
    Constant = 1
    Transfer = 2
    Mapping = 4
    Dispatch = 8
    # IREE's present names. Each of its finer flags stands for the whole.
    SharingImmutable = 1
    TransferSource = TransferTarget = 2
    MappingScoped = MappingAccessRandom = 4
    DispatchStorage = DispatchStorageRead = DispatchStorageWrite = 8


class MemoryAccess(Flag):
    Read = 1
    Write = 2
    Discard = 4
    MayAlias = 8


class Mode(Flag):
    """With no flag, a command buffer can be submitted any number of times."""

    OneShot = 1


class Category(Flag):
    Transfer = 1
    Dispatch = 2


class Stage(Flag):
    Dispatch = 4
    Transfer = 8


# In printing order. A flag that contains another comes before it, and stands for both.
LETTERS: dict[type[Flag], dict[str, str]] = {
    MemoryType: {
        "T": "Transient",
        "H": "HostLocal",
        "h": "HostVisible",
        "c": "HostCoherent",
        "C": "HostCached",
        "D": "DeviceLocal",
        "d": "DeviceVisible",
    },
    Usage: {"C": "Constant", "T": "Transfer", "M": "Mapping", "D": "Dispatch"},
    MemoryAccess: {"R": "Read", "D": "Discard", "W": "Write", "A": "MayAlias"},
}


# Where IREE's number for a flag isn't its value here.
_NUMBERS: dict[Flag, int] = {
    Usage.Constant: 0x80000,
    Usage.Transfer: 0x3,
    Usage.Mapping: 0x9000000,
    Usage.Dispatch: 0xC00,
}


def to_letters(flags: Flag) -> str:
    letters, covered = "", 0
    for letter, name in LETTERS[type(flags)].items():
        bits = type(flags)[name].value
        if flags.value & bits == bits and bits & ~covered:
            letters, covered = letters + letter, covered | bits
    return letters or "?"


def to_words(flags: Flag) -> str:
    members = type(flags).__members__.items()
    names = [name for name, member in members if member in flags and name == member.name]
    return "|".join(names) or "None"


def parse_letters(kind: type[_F], lexer: Lexer) -> _F:
    flags, position = kind(0), lexer.start
    for letter in "" if lexer.accept("?") else lexer.keyword():
        if letter not in LETTERS[kind]:
            lexer.fail(f"'{letter}' is not one of the letters {''.join(LETTERS[kind])}", position)
        flags |= kind[LETTERS[kind][letter]]
    return flags


def parse_words(kind: type[_F], lexer: Lexer) -> _F:
    flags, position = kind(0), lexer.start
    for word in map(str.strip, lexer.word().split("|")):
        if word in kind.__members__:
            flags |= kind[word]
        elif word != "None":
            lexer.fail(f"'{word}' is not one of {', '.join(kind.__members__)}", position)
    return flags


def flag_set(kind: type[_F]) -> Codec[_F]:
    """Flags as an op's attribute, in IREE's numbers."""
    numbers = {flag: _NUMBERS.get(flag, flag.value) for flag in kind.__members__.values()}

    def number_of(flags: _F) -> int:
        return reduce(or_, (bits for flag, bits in numbers.items() if flag in flags), 0)

    def flags_of(number: int) -> _F:
        whole = [flag for flag, bits in numbers.items() if number & bits == bits]
        partly = [flag for flag in numbers if number & _NUMBERS.get(flag, 0)]
        return reduce(or_, whole + partly, kind(0))

    return Codec(
        f"{kind.__name__} flags",
        lambda a: INT32.accepts(a) and not a.value & ~number_of(flags_of(a.value)),
        lambda flags: IntegerAttr(number_of(flags), I32),
        lambda a: flags_of(a.value),
    )


def flag_syntax(field: str, kind: type[Flag]) -> tuple[Callable[..., str], Any]:
    """The two hooks of a `custom<...>` directive for a field that holds flags."""

    def show(op: object, printer: AttributePrinter) -> str:
        words = to_words(getattr(op, field))
        return printer.string(words) if words == "None" else printer.word(words)

    return show, staticmethod(lambda parser: parse_words(kind, parser))
