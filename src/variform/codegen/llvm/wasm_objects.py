"""Reading the WebAssembly objects that LLVM writes, as its "Linking" convention defines them."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeVar

from variform.errors import CompileError

HEADER = b"\0asm\1\0\0\0"
_LOCAL, _UNDEFINED, _NAMED = 0x02, 0x10, 0x40
_SEGMENT_INFO, _SYMBOL_TABLE = 5, 8
_T = TypeVar("_T")


class Section(IntEnum):
    CUSTOM = 0
    TYPE = 1
    IMPORT = 2
    FUNCTION = 3
    EXPORT = 7
    CODE = 10
    DATA = 11


class SymbolKind(IntEnum):
    FUNCTION = 0
    DATA = 1
    GLOBAL = 2
    TABLE = 5


class Reference(IntEnum):
    """The kinds of relocation in position-independent code. Each is a number of five bytes."""

    FUNCTION = 0
    TYPE = 6
    GLOBAL = 7
    DATA = 11
    TABLE = 20


class Symbol(NamedTuple):
    """`position` counts functions, imports first, or else segments of data."""

    kind: int
    name: str
    is_local: bool
    is_defined: bool
    position: int
    offset: int = 0


class Relocation(NamedTuple):
    """`offset` is in the code section. `target` numbers a symbol, or a type."""

    kind: Reference
    offset: int
    target: int
    addend: int


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0

    def take(self, count: int) -> bytes:
        self.at += count
        return self.content[self.at - count : self.at]

    def number(self, is_signed: bool = False) -> int:
        value = bits = 0
        while True:
            (byte,) = self.take(1)
            value, bits = value | (byte & 0x7F) << bits, bits + 7
            if byte < 0x80:
                return value - (1 << bits if is_signed and byte & 0x40 else 0)

    def sized(self) -> bytes:
        return self.take(self.number())

    def name(self) -> str:
        return self.sized().decode()

    def many(self, read: Callable[["_Reader"], _T]) -> list[_T]:
        return [read(self) for _ in range(self.number())] if self.content else []

    def sections(self) -> Iterator[tuple[int, bytes]]:
        while self.at < len(self.content):
            yield self.number(), self.sized()


def unsigned(number: int) -> bytes:
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + unsigned(rest) if rest else bytes([low])


def signed(number: int) -> bytes:
    low = number & 0x7F
    return bytes([low]) if -64 <= number < 64 else bytes([low | 0x80]) + signed(number >> 7)


def sized(content: bytes) -> bytes:
    return unsigned(len(content)) + content


def without_notes(content: bytes) -> bytes:
    """Without the features that it was allowed, so that equal code gives equal objects."""
    notes = sized(b"target_features"), sized(b"producers")
    return HEADER + b"".join(
        bytes([kind]) + sized(body)
        for kind, body in _Reader(content[len(HEADER) :]).sections()
        if kind != Section.CUSTOM or not body.startswith(notes)
    )


class WasmObject:
    """`signatures` has each function's type, imports first. `bodies` are ranges of `code`."""

    def __init__(self, content: bytes) -> None:
        self._sections: dict[int | str, bytes] = {}
        for kind, body in _Reader(content[len(HEADER) :]).sections():
            reader = _Reader(body)
            key = reader.name() if kind == Section.CUSTOM else kind
            self._sections[key] = body[reader.at :]
        if "reloc.DATA" in self._sections:
            raise CompileError("the generated code has an address among its constants")
        self.types = self._read(Section.TYPE).many(_type)
        self._imports = self._read(Section.IMPORT).many(_import)
        imported = [type for kind, _, type in self._imports if kind == SymbolKind.FUNCTION]
        defined = self._read(Section.FUNCTION).many(_Reader.number)
        self.imported_count = len(imported)
        self.signatures = [self.types[type] for type in (*imported, *defined)]
        self.code = self._sections.get(Section.CODE, b"")
        self.bodies = self._read(Section.CODE).many(_body)
        self.segments = self._read(Section.DATA).many(_segment)
        linking = dict(_Reader(self._sections["linking"][1:]).sections())
        self.symbols = _Reader(linking.get(_SYMBOL_TABLE, b"")).many(self._symbol)
        self.segment_names = _Reader(linking.get(_SEGMENT_INFO, b"")).many(_segment_name)
        relocations = _Reader(self._sections.get("reloc.CODE", b"")[1:])
        self.relocations = relocations.many(_relocation)

    def _read(self, section: Section) -> _Reader:
        return _Reader(self._sections.get(section, b""))

    def _symbol(self, reader: _Reader) -> Symbol:
        kind, flags = reader.number(), reader.number()
        scope = bool(flags & _LOCAL), not flags & _UNDEFINED
        if kind == SymbolKind.DATA:
            name = reader.name()
            segment, offset, _ = [reader.number() if scope[1] else 0 for _ in range(3)]
            return Symbol(kind, name, *scope, segment, offset)
        position = reader.number()
        if scope[1] or flags & _NAMED:
            return Symbol(kind, reader.name(), *scope, position)
        return Symbol(
            kind, [n for k, n, _ in self._imports if k == kind][position], *scope, position
        )


def _type(reader: _Reader) -> bytes:
    return reader.take(1) + sized(reader.sized()) + sized(reader.sized())


def _import(reader: _Reader) -> tuple[SymbolKind, str, int]:
    """The kind of its symbol, its name, and for a function its type."""
    _, name, kind = reader.name(), reader.name(), reader.number()
    if kind == 0:
        return SymbolKind.FUNCTION, name, reader.number()
    if kind == 3:
        reader.take(2)
        return SymbolKind.GLOBAL, name, 0
    is_table = kind == 1
    reader.take(is_table)
    for _ in range(1 + reader.number() % 2):
        reader.number()
    return SymbolKind.TABLE if is_table else SymbolKind.DATA, name, 0


def _body(reader: _Reader) -> range:
    length = len(reader.sized())
    return range(reader.at - length, reader.at)


def _segment(reader: _Reader) -> bytes:
    """After its flags comes `i32.const ADDRESS end`."""
    reader.take(2)
    reader.number()
    reader.take(1)
    return reader.sized()


def _segment_name(reader: _Reader) -> str:
    name, _, _ = reader.name(), reader.number(), reader.number()
    return name


def _relocation(reader: _Reader) -> Relocation:
    kind, offset, target = reader.number(), reader.number(), reader.number()
    if kind not in set(Reference):
        raise CompileError(f"the generated code has an unsupported relocation ({kind})")
    addend = reader.number(is_signed=True) if kind == Reference.DATA else 0
    return Relocation(Reference(kind), offset, target, addend)
