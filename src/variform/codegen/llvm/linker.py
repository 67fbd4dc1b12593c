"""Links ELF objects into one flat image that runs at any page-aligned address."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from variform.codegen.backend import NAMELESS
from variform.codegen.llvm.elf_objects import Symbol, read_object
from variform.errors import CompileError
from variform.runtime.cpu.features import CPUID, XGETBV

_CACHE_LINE = 64
# LLVM has no intrinsic for `cpuid`, and llvmlite assembles text only for its own machine.
_ASSEMBLED = {"cpuid": CPUID, "xgetbv": XGETBV}


@dataclass(frozen=True)
class Image:
    """Its first word is `services`, where the loader stores the address of its table."""

    data: bytes
    symbols: dict[str, int]


def link(
    objects: Sequence[bytes],
    architecture: str,
    library: Callable[[], bytes],
    names: Sequence[str] = (),
) -> Image:
    """Join `objects`, and the object from `library` if they call anything outside themselves."""
    data, symbols = bytearray(8), {"services": 0}
    placed = [_PlacedObject(content, data) for content in objects]
    for item, name in zip(placed, names, strict=False):
        item.exported = {renamed(own, name): at for own, at in item.exported.items()}
    if _undefined(placed).difference(symbols, _ASSEMBLED):
        placed.append(_PlacedObject(library(), data))
    for name in sorted(_undefined(placed).difference(symbols)):
        if name not in _ASSEMBLED:
            raise CompileError(f"the generated code calls '{name}', which no module can provide")
        symbols[name] = _append(data, _ASSEMBLED[name], 16)
    symbols |= {name: at for item in placed for name, at in item.exported.items()}
    for item in placed:
        item.relocate(data, symbols, _RELOCATIONS[architecture])
    return Image(bytes(data), symbols)


def renamed(symbol: str, kernel_name: str) -> str:
    """What a nameless kernel's function, or a part of it, is called in an image."""
    head, dot, part = symbol.partition(".")
    return f"{kernel_name}{dot}{part}" if head == NAMELESS else symbol


def _append(data: bytearray, content: bytes, alignment: int) -> int:
    data += bytes(-len(data) % alignment)
    data += content
    return len(data) - len(content)


def _undefined(placed: Sequence["_PlacedObject"]) -> set[str]:
    wanted = {name for item in placed for name in item.undefined}
    return wanted.difference(*(item.exported for item in placed))


# Takes the image, the place to patch and the address that it refers to.
_Patch = Callable[[bytearray, int, int], None]


class _PlacedObject:
    """An object whose code and constants have been appended to the image."""

    def __init__(self, content: bytes, data: bytearray) -> None:
        self._sections, self._symbols = read_object(content)
        self._starts: dict[int, int] = {}
        for number, section in enumerate(self._sections):
            if not section.is_loaded or section.name == ".eh_frame":
                continue
            if section.is_writable:
                raise CompileError(f"the generated code has writable data in '{section.name}'")
            least = _CACHE_LINE if section.is_code else 1
            self._starts[number] = _append(data, section.data, max(section.alignment, least))
        shared = [symbol for symbol in self._symbols if not symbol.is_local]
        self.undefined = {symbol.name for symbol in shared if symbol.section is None}
        self.exported = {
            symbol.name: self._address(symbol, {})
            for symbol in shared
            if symbol.name not in self.undefined
        }

    def _address(self, symbol: Symbol, others: dict[str, int]) -> int:
        if symbol.section is None:
            return others[symbol.name]
        return self._starts[symbol.section] + symbol.offset

    def relocate(self, data: bytearray, others: dict[str, int], patches: dict[int, _Patch]) -> None:
        for section in self._sections:
            if section.relocates is None or section.relocates not in self._starts:
                continue
            start = self._starts[section.relocates]
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.data):
                if kind not in patches:
                    raise CompileError(f"the generated code has an unsupported relocation ({kind})")
                address = self._address(self._symbols[symbol], others) + addend
                patches[kind](data, start + offset, address)


def _relative_word(data: bytearray, place: int, address: int) -> None:
    struct.pack_into("<i", data, place, address - place)


def _set_bits(data: bytearray, place: int, value: int, first: int, count: int) -> None:
    mask = ((1 << count) - 1) << first
    (instruction,) = struct.unpack_from("<I", data, place)
    struct.pack_into("<I", data, place, instruction & ~mask | (value << first) & mask)


def _arm_branch(data: bytearray, place: int, address: int) -> None:
    _set_bits(data, place, (address - place) >> 2, first=0, count=26)


def _arm_page(data: bytearray, place: int, address: int) -> None:
    pages = (address >> 12) - (place >> 12)
    _set_bits(data, place, pages, first=29, count=2)
    _set_bits(data, place, pages >> 2, first=5, count=19)


def _arm_offset_in_page(access_bytes: int) -> _Patch:
    def patch(data: bytearray, place: int, address: int) -> None:
        _set_bits(data, place, (address & 0xFFF) // access_bytes, first=10, count=12)

    return patch


_RELOCATIONS: dict[str, dict[int, _Patch]] = {
    "x86_64": {
        2: _relative_word,  # PC32
        4: _relative_word,  # PLT32
    },
    "aarch64": {
        261: _relative_word,  # PREL32
        275: _arm_page,  # ADR_PREL_PG_HI21
        277: _arm_offset_in_page(1),  # ADD_ABS_LO12_NC
        278: _arm_offset_in_page(1),  # LDST8_ABS_LO12_NC, and so on
        284: _arm_offset_in_page(2),
        285: _arm_offset_in_page(4),
        286: _arm_offset_in_page(8),
        299: _arm_offset_in_page(16),
        282: _arm_branch,  # JUMP26
        283: _arm_branch,  # CALL26
    },
}
