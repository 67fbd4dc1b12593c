"""Reading a model's file, and the tensors in and beside it."""

import math
import mmap
from pathlib import Path, PurePath

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper

from variform.errors import CompileError
from variform.frontends.onnx.builder import dtypes
from variform.frontends.onnx.builder.dtypes import Array, DType

_IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, not a model; fetch it with `git lfs pull`",
    b"<": "is an HTML or XML page, not a model; download the raw file",
    b"PK\x03\x04": "is a zip archive (a PyTorch checkpoint or a compiled module?), not ONNX",
}
_MOST_SPARSE_ELEMENTS = 2**28


def read_model(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external data."""
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise CompileError(f"can't be read: {error.strerror}") from None
    return parse_model(contents)


def parse_model(contents: bytes) -> onnx.ModelProto:
    if not contents:
        raise CompileError("is empty")
    for start, problem in _IMPOSTORS.items():
        if contents[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(start):
            raise CompileError(problem)
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(contents)
    except (DecodeError, UnicodeDecodeError):
        raise CompileError("is not an ONNX model, or is truncated or damaged") from None
    return model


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
        entries = {entry.key: entry.value for entry in tensor.external_data}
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
        stored = contents[offset : offset + size]
        if dtypes.bits(dtype) >= 8:
            return np.asarray(stored.view(dtype).reshape(tuple(tensor.dims)))
        packed = onnx.TensorProto(
            data_type=tensor.data_type, dims=tensor.dims, raw_data=stored.tobytes()
        )
        return numpy_helper.to_array(packed)

    def _map(self, location: str) -> Array:
        if self._model_path is None:
            raise CompileError("has external data, so the model must be given by its path")
        outside = CompileError(f"external data {location!r} is outside the model's folder")
        if PurePath(location).is_absolute() or ".." in PurePath(location).parts:
            raise outside
        try:
            path = (self._model_path.parent / location).resolve()
            # In a Hugging Face cache, the model and its data are links into one other folder.
            folders = (self._model_path.parent.resolve(), self._model_path.resolve().parent)
            if not any(path.is_relative_to(folder) for folder in folders):
                raise outside
            if not path.is_file():
                raise CompileError(f"external data file {location!r} is missing")
            with path.open("rb") as file:
                if not path.stat().st_size:
                    return np.empty(0, np.uint8)
                return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except (OSError, RuntimeError) as error:
            raise CompileError(f"external data file {location!r} can't be read: {error}") from None
