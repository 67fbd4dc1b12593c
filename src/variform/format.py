"""The `.vfm` file: a zip whose weights can be mapped. docs/internals/format.md specifies it."""

import io
import json
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from variform.errors import LoadError
from variform.files import PathLike, atomic_file, check_path

# What the compiler writes. The runtime reads these versions, and every earlier one.
FORMAT_VERSION = 2
KERNEL_ABI_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.bin"
TEXT, TOKENIZER = "text.json", "tokenizer.json"

_PAGE = 4096
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP64_FIELD_BYTES = 20
_PADDING_FIELD = struct.Struct("<HH")
_PADDING_ID = 0xD935

Piece = bytes | memoryview


def encode_json(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":"), sort_keys=True).encode()


def with_state(entry_point: Mapping[str, Any]) -> dict[str, Any]:
    """An entry point's row as its function sees it, with the state last on both sides."""
    state = entry_point.get("state", [])
    # A state's name may be any output's too, and no output's is a number.
    following = [port | {"name": number} for number, port in enumerate(state)]
    ports = {"inputs": entry_point["inputs"] + state, "outputs": entry_point["outputs"] + following}
    return {**entry_point, **ports}


@dataclass(frozen=True)
class Module:
    """A compiled model. `save` it, or hand it straight to `variform.load`."""

    entries: Mapping[str, Sequence[Piece]] = field(repr=False)

    def __reduce__(self) -> tuple[type["Module"], tuple[dict[str, list[bytes]]]]:
        # Weights are views of arrays or of a mapped file, which can't be pickled.
        return Module, ({name: list(map(bytes, pieces)) for name, pieces in self.entries.items()},)

    def save(self, path: PathLike) -> None:
        with atomic_file(path) as file:
            self.write(file)

    def write(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, pieces in self.entries.items():
                info = zipfile.ZipInfo(name)
                # Unix's, on every system, so that a build has the same bytes anywhere.
                info.create_system, info.external_attr = 3, 0o644 << 16
                if name == WEIGHTS and pieces:
                    info.extra = _padding(file.tell() + len(name) + _ZIP64_FIELD_BYTES)
                with archive.open(info, "w", force_zip64=name == WEIGHTS) as entry:
                    for piece in pieces:
                        entry.write(piece)
                info.extra = b""  # The directory needs no copy of the padding.


def _padding(position: int) -> bytes:
    """An extra field that moves an entry's data to a page boundary."""
    size = -(position + _LOCAL_HEADER.size + _PADDING_FIELD.size) % _PAGE
    return _PADDING_FIELD.pack(_PADDING_ID, size) + bytes(size)


class Archive:
    """A module, mapped and checked. Views of its entries keep the mapping alive."""

    def __init__(self, source: PathLike | Module, verify_weights: bool = True) -> None:
        if not isinstance(source, str | os.PathLike | Module):
            raise LoadError(f"expected a path or a Module, not {type(source).__name__}")
        self.name = "the module" if isinstance(source, Module) else os.fspath(source)
        memory = _map_module(source) if isinstance(source, Module) else self._map_file()
        self.size = len(memory)
        self._entries: dict[str, memoryview] = {}
        try:
            directory = zipfile.ZipFile(memory).infolist()  # type: ignore[call-overload]
            for info in directory:
                self._entries[info.filename] = _contents(memory, info)
        except (zipfile.BadZipFile, struct.error, ValueError, OverflowError, NotImplementedError):
            if memory[:2] == b"PK":
                raise self.damaged("it is cut short, or its directory is broken") from None
            raise self._not_a_module() from None
        if MANIFEST not in self._entries:
            raise self._not_a_module()
        for info in directory:
            skipped = info.filename == WEIGHTS and not verify_weights
            if not skipped and zlib.crc32(self._entries[info.filename]) != info.CRC:
                raise self.damaged(f"the checksum of {info.filename!r} is wrong")
        self.manifest: dict[str, Any] = self.read_json(MANIFEST)
        self._check_versions()

    def has(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str) -> memoryview:
        if name not in self._entries:
            raise self.damaged(f"{name!r} is missing")
        return self._entries[name]

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(bytes(self.read(name)))
        except ValueError:
            raise self.damaged(f"{name!r} is not JSON") from None

    def damaged(self, reason: str) -> LoadError:
        return LoadError(f"{self.name} is damaged: {reason}")

    def _not_a_module(self) -> LoadError:
        return LoadError(f"{self.name} is not a Variform module; `variform compile` makes one")

    def _map_file(self) -> mmap.mmap:
        check_path(self.name, LoadError)
        try:
            with open(self.name, "rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise LoadError(f"{self.name}: can't read the file: {error.strerror}") from None
        except ValueError:
            raise LoadError(f"{self.name} is empty") from None

    def _check_versions(self) -> None:
        if not isinstance(self.manifest, dict) or "format_version" not in self.manifest:
            raise self._not_a_module()
        for key, ours in (("format", FORMAT_VERSION), ("kernel_abi", KERNEL_ABI_VERSION)):
            if (theirs := self.manifest.get(f"{key}_version")) not in range(1, ours + 1):
                raise LoadError(
                    f"{self.name} has {key.replace('_abi', ' ABI')} version {theirs}, and this "
                    f"runtime reads up to version {ours}. Use Variform "
                    f"{self.manifest.get('compiler_version')}, or compile the model again"
                )


def _map_module(module: Module) -> mmap.mmap:
    stream = io.BytesIO()
    module.write(stream)
    data = stream.getbuffer()
    memory = mmap.mmap(-1, len(data), access=mmap.ACCESS_COPY)
    memory[:] = data
    return memory


def _contents(memory: mmap.mmap, info: zipfile.ZipInfo) -> memoryview:
    magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(memory, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + name_bytes + extra_bytes
    if magic != b"PK\x03\x04" or info.header_offset < 0 or start + info.compress_size > len(memory):
        raise ValueError(info.filename)
    return memoryview(memory)[start : start + info.compress_size].toreadonly()
