"""Reading the 64-bit, little-endian ELF objects that LLVM writes."""

import struct
from typing import NamedTuple

# The offset of the table of sections; then how many there are, and which holds their names.
_HEADER = struct.Struct("<40xQ12xHH")
# A section's name, type, flags, offset, size, link, info and alignment.
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
# A symbol's name, binding and type, section and value.
_SYMBOL = struct.Struct("<IBxHQ8x")
_SYMTAB, _RELA = 2, 4
_WRITE, _ALLOC, _EXECINSTR = 1, 2, 4


class Section(NamedTuple):
    name: str
    data: bytes
    alignment: int
    is_loaded: bool
    is_writable: bool
    is_code: bool
    # For a table of relocations, the number of the section that they patch.
    relocates: int | None


class Symbol(NamedTuple):
    name: str
    is_local: bool
    # None if it is undefined.
    section: int | None
    offset: int


def read_object(content: bytes) -> tuple[list[Section], list[Symbol]]:
    start, count, names = _HEADER.unpack_from(content)
    rows = list(_SECTION.iter_unpack(content[start : start + count * _SECTION.size]))

    def text(table: int, offset: int) -> str:
        at = rows[table][3] + offset
        return content[at : content.index(0, at)].decode(errors="replace")

    sections, symbols = [], []
    for name, kind, flags, offset, size, link, info, alignment in rows:
        data, relocates = content[offset : offset + size], info if kind == _RELA else None
        loaded, writable, code = (bool(flags & bit) for bit in (_ALLOC, _WRITE, _EXECINSTR))
        own = text(names, name)
        sections.append(Section(own, data, alignment, loaded, writable, code, relocates))
        for label, binding, section, value in _SYMBOL.iter_unpack(data if kind == _SYMTAB else b""):
            symbols.append(Symbol(text(link, label), binding >> 4 == 0, section or None, value))
    return sections, symbols
