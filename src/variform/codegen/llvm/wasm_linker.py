"""Links WebAssembly objects into an image: a module that runs wherever its constants are put.

docs/internals/format.md says what it imports, and how a loader places it.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import chain, repeat

from variform.codegen.backend import NAMELESS
from variform.codegen.llvm.linker import Image, renamed
from variform.codegen.llvm.wasm_objects import (
    HEADER,
    Reference,
    Relocation,
    Section,
    SymbolKind,
    WasmObject,
    signed,
    sized,
    unsigned,
)
from variform.errors import CompileError

_ALIGNMENT = 64
_RELOCATED_BYTES = 5
# The one function that an image imports: `i64 (i64 a, i64 b, i64 c, i64 d, i64 which)`.
_LOADER, _LOADER_TYPE = "loader", b"\x60\x05" + b"\x7e" * 5 + b"\x01\x7e"
_GLOBALS = "__stack_pointer", "__memory_base"
# Calls of these become the instruction. LLVM is never told of relaxed SIMD, since it would then
# also take the relaxed minimum and maximum, whose answers for NaN depend on the CPU.
_INSTRUCTIONS = {
    "f32x4.relaxed_madd": b"\xfd\x85\x02",
    "f64x2.relaxed_madd": b"\xfd\x87\x02",
    "i16x8.relaxed_dot_i8x16_i7x16_s": b"\xfd\x92\x02",
}
_MOST_PAGES = 1 << 16
_FUNCTION_NAMES = 1


def link_wasm(
    objects: Sequence[bytes],
    library: Callable[[], bytes],
    is_shared: bool,
    kernel_names: Sequence[str] = (),
) -> Image:
    """A symbol is a position among the exports, which are the functions that `objects` share."""
    layout = _Layout()
    for content, name in zip(objects, chain(kernel_names, repeat(NAMELESS)), strict=False):
        layout.add(WasmObject(content), name)
    exports = sorted(layout.functions.keys() - {_LOADER})
    if layout.undefined():
        layout.add(WasmObject(library()))
    for name in sorted(layout.undefined()):
        raise CompileError(f"the generated code calls '{name}', which no module can provide")
    bodies = [sized(body) for placed in layout.placed for body in placed.relocated(layout)]
    signatures = [unsigned(layout.type_number(each)) for each in layout.signatures[1:]]
    rows = [sized(name.encode()) + b"\0" + unsigned(layout.functions[name]) for name in exports]
    names = [unsigned(at) + sized(name.encode()) for at, name in sorted(layout.names.items())]
    sections = (
        _section(Section.TYPE, list(layout.types)),
        _section(Section.IMPORT, _imports(is_shared)),
        _section(Section.FUNCTION, signatures),
        _section(Section.EXPORT, rows),
        _section(Section.CODE, bodies),
        bytes([Section.CUSTOM]) + sized(sized(b"constants") + layout.constants),
        # For the engines' profilers.
        bytes([Section.CUSTOM]) + sized(sized(b"name") + _section(_FUNCTION_NAMES, names)),
    )
    return Image(HEADER + b"".join(sections), {name: at for at, name in enumerate(exports)})


def _section(kind: int, rows: Sequence[bytes]) -> bytes:
    return bytes([kind]) + sized(unsigned(len(rows)) + b"".join(rows))


def _imports(is_shared: bool) -> list[bytes]:
    descriptions = {
        "memory": bytes([2, 3 if is_shared else 1, 0]) + unsigned(_MOST_PAGES),
        "table": b"\x01\x70\x00\x00",
        "stack": b"\x03\x7f\x01",
        "base": b"\x03\x7f\x00",
        _LOADER: b"\x00\x00",
    }
    return [sized(b"env") + sized(name.encode()) + rest for name, rest in descriptions.items()]


class _Layout:
    """The numbers of an image's functions and types, and the offsets of its constants."""

    def __init__(self) -> None:
        self.placed: list[_PlacedObject] = []
        self.types = {_LOADER_TYPE: 0}
        self.signatures = [_LOADER_TYPE]
        self.functions = {_LOADER: 0}
        self.names: dict[int, str] = {}
        self.constants = bytearray(8)
        self.addresses = {"services": 0}

    def add(self, item: WasmObject, kernel_name: str = NAMELESS) -> None:
        starts = []
        for name, content in zip(item.segment_names, item.segments, strict=True):
            if not name.startswith(".rodata"):
                raise CompileError(f"the generated code has writable data in '{name}'")
            self.constants += bytes(-len(self.constants) % _ALIGNMENT)
            starts.append(len(self.constants))
            self.constants += content
        placed = _PlacedObject(item, len(self.signatures) - item.imported_count, starts)
        self.placed.append(placed)
        self.signatures += item.signatures[item.imported_count :]
        for symbol in item.symbols:
            if symbol.kind == SymbolKind.FUNCTION and symbol.is_defined:
                number = placed.first_function + symbol.position
                self.names[number] = name = renamed(symbol.name, kernel_name)
                if not symbol.is_local:
                    self.functions[name] = number

    def undefined(self) -> set[str]:
        symbols = (symbol for placed in self.placed for symbol in placed.item.symbols)
        wanted = {s.name for s in symbols if not s.is_defined and s.kind != SymbolKind.TABLE}
        return wanted.difference(self.functions, self.addresses, _GLOBALS, _INSTRUCTIONS)

    def type_number(self, type: bytes) -> int:
        return self.types.setdefault(type, len(self.types))


class _PlacedObject:
    def __init__(self, item: WasmObject, first_function: int, starts: Sequence[int]) -> None:
        self.item = item
        self.first_function = first_function
        self._starts = starts

    def relocated(self, layout: _Layout) -> list[bytes]:
        """Its functions' bodies. No jump counts bytes, so each number takes its shortest form."""
        code, bodies = self.item.code, []
        relocations = sorted(self.item.relocations, key=lambda each: each.offset)
        offsets = [each.offset for each in relocations]
        for span in self.item.bodies:
            body, at = bytearray(), span.start
            for each in relocations[bisect_left(offsets, at) : bisect_left(offsets, span.stop)]:
                body += code[at : each.offset]
                if instruction := self._instruction(each):
                    body[-1:] = instruction
                else:
                    body += self._resolved(each, layout)
                at = each.offset + _RELOCATED_BYTES
            bodies.append(bytes(body + code[at : span.stop]))
        return bodies

    def _instruction(self, relocation: Relocation) -> bytes | None:
        is_call = relocation.kind is Reference.FUNCTION
        return _INSTRUCTIONS.get(self.item.symbols[relocation.target].name) if is_call else None

    def _resolved(self, relocation: Relocation, layout: _Layout) -> bytes:
        if relocation.kind is Reference.TYPE:
            return unsigned(layout.type_number(self.item.types[relocation.target]))
        symbol = self.item.symbols[relocation.target]
        match relocation.kind:
            case Reference.TABLE:
                return unsigned(0)
            case Reference.GLOBAL if symbol.name in _GLOBALS:
                return unsigned(_GLOBALS.index(symbol.name))
            case Reference.DATA if symbol.is_defined:
                return signed(self._starts[symbol.position] + symbol.offset + relocation.addend)
            case Reference.DATA:
                return signed(layout.addresses[symbol.name] + relocation.addend)
            case Reference.FUNCTION if symbol.is_defined:
                return unsigned(self.first_function + symbol.position)
            case Reference.FUNCTION:
                number = layout.functions[symbol.name]
                if layout.signatures[number] != self.item.signatures[symbol.position]:
                    raise CompileError(f"the generated code calls '{symbol.name}' as another type")
                return unsigned(number)
        raise CompileError(f"the generated code takes the address of '{symbol.name}'")
