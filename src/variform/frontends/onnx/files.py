"""Reading a model's file, and the tensors in and beside it."""

import math
import mmap
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper
from onnx.serialization import registry

from variform.builder import dtypes
from variform.builder.dtypes import Array, DType
from variform.errors import CompileError
from variform.files import check_path, decode_text, suffix_of
from variform.frontends.onnx.wire import LEFT_IN_FILE, parse_leaving_weights

_IMPOSTORS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not a model; fetch it with `git lfs pull`",
    # ONNX's own text form starts with `<ir_version:`.
    rb"<([!?]|\w+[\s>](?!\s*:))": "is an HTML or XML page, not a model; download the raw file",
    rb"PK\x03\x04": "is a zip archive (a PyTorch checkpoint or a compiled module?), not ONNX",
    rb"ML\xefR": "is MLIR bytecode; print it as text with mlir-opt first",
}
# Where a flatbuffer names its kind, and how ONNX's text forms start.
_ORT_FORMAT = re.compile(rb"....ORTM", re.DOTALL)
_TEXT_FORM = re.compile(rb"[<{]|ir_version")
# The tag of `ir_version`, which comes first in a binary model.
_BINARY_START = b"\x08"
_LONGEST_REASON = 200
_MOST_SPARSE_ELEMENTS = 2**28


@dataclass(frozen=True)
class LocatedModel:
    """A model that has been read, and perhaps changed, with the path that leads to its data."""

    model: onnx.ModelProto
    path: Path


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, whose suffix says which form it has.

    Its external data and its large weights are left for a `TensorReader`.
    """
    check_path(path, CompileError)
    try:
        contents = _contents(path)
    except OSError as error:
        raise CompileError(f"can't be read: {error.strerror}") from None
    form = registry.get_format_from_file_extension(suffix_of(path))
    return parse_model(contents, form, leaves_weights=True)


def _contents(path: Path) -> bytes | memoryview:
    """Mapped where that works: copying a large model takes longer than parsing it."""
    with path.open("rb") as file:
        try:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError):
            return file.read()


def parse_model(
    contents: bytes | memoryview, form: str | None = None, leaves_weights: bool = False
) -> onnx.ModelProto:
    """`form` is one of `onnx.load`'s formats."""
    if not contents:
        raise CompileError("is empty")
    if _ORT_FORMAT.match(contents):
        raise CompileError("is in ONNX Runtime's own .ort format; use the ONNX model it came from")
    start = bytes(contents[:256]).lstrip(b"\xef\xbb\xbf \t\r\n")
    for pattern, problem in _IMPOSTORS.items():
        if re.match(pattern, start):
            raise CompileError(problem)
    # `onnx.save` writes the binary form under a suffix such as .JSON, which it doesn't know.
    if form not in (None, "protobuf") and contents[:1] != _BINARY_START:
        return _parse_text(decode_text(bytes(contents)), form)
    if isinstance(contents, memoryview) and leaves_weights:
        with suppress(ValueError, DecodeError):
            return parse_leaving_weights(contents)
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(contents)
    except (DecodeError, UnicodeDecodeError):
        if _TEXT_FORM.match(start):
            raise CompileError(
                "is text; ONNX's text forms are read from a .onnxtxt, .json or .textproto file"
            ) from None
        raise CompileError("is not an ONNX model, or is truncated or damaged") from None
    return model


def _parse_text(text: str, form: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The onnxtxt format is experimental")
            return registry.get(form).deserialize_proto(text, onnx.ModelProto())
    except Exception as error:  # Each form's parser has errors of its own, and lets others through.
        reason = next(iter(error.args), "")
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else str(error)
        reason = " ".join(reason.split())[:_LONGEST_REASON]
        raise CompileError(f"is not an ONNX model in {form} form: {reason}") from None


def dtype_of_code(code: int) -> DType:
    """The dtype for one of `TensorProto`'s data types."""
    if code not in onnx.TensorProto.DataType.values() or code == onnx.TensorProto.UNDEFINED:
        raise CompileError(f"{code} is not an element type")
    dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    if not dtypes.is_supported(dtype):
        name = onnx.TensorProto.DataType.Name(code).lower()
        raise CompileError(f"element type {name} is not supported")
    return dtype


class TensorReader:
    """Turns a model's tensors into arrays. External data is mapped, not read."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._mapped: dict[str, Array] = {}

    def read(self, tensor: onnx.TensorProto) -> Array:
        try:
            dtype = dtype_of_code(tensor.data_type)
            if min(tensor.dims, default=0) < 0:
                raise CompileError("has a negative size")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = self._read_external(tensor, dtype)
            elif self._model_path and (left := _entries(tensor).get(LEFT_IN_FILE)):
                array = _from_bytes(tensor, dtype, _copy_of(self._model_path, left))
            else:
                array = numpy_helper.to_array(tensor)
        except CompileError as error:
            raise CompileError(f"tensor {tensor.name!r}: {error}") from None
        except (ValueError, OverflowError, MemoryError):
            problem = f"its data doesn't fit its shape {list(tensor.dims)}"
            raise CompileError(f"tensor {tensor.name!r}: {problem}") from None
        return array.view(np.uint8) != 0 if dtype == dtypes.BOOL else array

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        shape = tuple(sparse.dims)
        try:
            if math.prod(shape) > _MOST_SPARSE_ELEMENTS:
                raise ValueError(f"it has over {_MOST_SPARSE_ELEMENTS} elements")
            dense = np.zeros(shape, values.dtype)
            places = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, shape)
            dense[places] = values
        except (ValueError, IndexError, TypeError) as error:
            raise CompileError(f"sparse tensor {sparse.values.name!r}: {error}") from None
        return dense

    def _read_external(self, tensor: onnx.TensorProto, dtype: DType) -> Array:
        entries = _entries(tensor)
        location = entries.get("location", "")
        if location not in self._mapped:
            self._mapped[location] = self._map(location)
        contents = self._mapped[location]
        size = math.ceil(math.prod(tensor.dims) * dtypes.bits(dtype) / 8)
        offset = int(entries.get("offset", 0))
        if offset < 0 or int(entries.get("length", size)) < size:
            raise ValueError
        if offset + size > contents.size:
            raise CompileError(f"external data file {location!r} is truncated")
        return _from_bytes(tensor, dtype, contents[offset : offset + size])

    def _map(self, location: str) -> Array:
        if self._model_path is None:
            raise CompileError("has external data, so the model must be given by its path")
        outside = CompileError(f"external data {location!r} is outside the model's folder")
        if PurePath(location).is_absolute() or ".." in PurePath(location).parts:
            raise outside
        try:
            path = (self._model_path.parent / location).resolve()
            if not any(map(path.is_relative_to, _data_folders(self._model_path))):
                raise outside
            if not path.is_file():
                raise CompileError(f"external data file {location!r} is missing")
            with path.open("rb") as file:
                if not path.stat().st_size:
                    return np.empty(0, np.uint8)
                return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except (OSError, RuntimeError) as error:
            raise CompileError(f"external data file {location!r} can't be read: {error}") from None


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _copy_of(path: Path, span: str) -> Array:
    """Not a mapping: a user may well write the model's file again while its module is alive."""
    start, stop = map(int, span.split())
    try:
        return np.fromfile(path, np.uint8, stop - start, offset=start)
    except OSError as error:
        raise CompileError(f"can't be read: {error.strerror}") from None


def _from_bytes(tensor: onnx.TensorProto, dtype: DType, stored: Array) -> Array:
    if dtypes.bits(dtype) >= 8:
        return np.asarray(stored.view(dtype).reshape(tuple(tensor.dims)))
    packed = onnx.TensorProto(
        data_type=tensor.data_type, dims=tensor.dims, raw_data=stored.tobytes()
    )
    return numpy_helper.to_array(packed)


def _data_folders(model_path: Path) -> list[Path]:
    """Where a model's external data may lie, once links are followed."""
    folder = model_path.parent.resolve()
    folders = [folder, model_path.resolve().parent]
    for above in folder.parents:
        # In Hugging Face's cache, `models--OWNER--NAME/snapshots/COMMIT/` holds only links. They
        # lead to the repository's own blobs, or on to those that all repositories share.
        if above.name == "snapshots" and "--" in above.parent.name:
            folders += [above.parent / "blobs", above.parent.parent / "blobs"]
    return folders
