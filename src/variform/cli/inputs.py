"""A model's inputs, from files."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from variform.errors import CompileError, InputError
from variform.files import suffix_of
from variform.runtime.driver import Array
from variform.runtime.samples import UNNAMED, zipped
from variform.runtime.scalars import dtype_named
from variform.runtime.signature import TensorSpec

_SUFFIXES = ".npy", ".npz", ".pb", ".safetensors"
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_inputs(texts: Sequence[str] | None, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """A model with one input needs no name for it."""
    inputs: dict[str, Array] = {}
    for text in texts or ():
        # A name or a path may itself hold an equals sign.
        names = [spec.name for spec in specs if text.startswith(f"{spec.name}=")]
        is_named = "=" in text and not os.path.isfile(text)
        name = max(names, key=len, default=text.partition("=")[0] if is_named else None)
        path = text if name is None else text[len(name) + 1 :]
        content: Array | dict[str, Array]
        if suffix_of(path) == ".pb":
            own_name, content = _read_onnx_tensor(path)
            if name is None and own_name and len(specs) != 1:
                name = own_name
        elif suffix_of(path) == ".safetensors":
            content = _read_safetensors(path)
        else:
            content = _read(path)
        if isinstance(content, dict) and name is None:
            inputs.update(content)
        elif isinstance(content, dict):
            raise InputError(f"{text}: this file names its own arrays; give it without NAME=")
        elif name is None and len(specs) > 1:
            raise InputError(f"say which input {text} is: --input NAME={text}")
        else:
            only = specs[0].name if specs else UNNAMED
            inputs[only if name is None else name] = content
    return inputs


def read_samples(texts: Sequence[str]) -> list[dict[str, Array]]:
    """The nth mention of an input belongs to the nth sample. A folder stands for its files."""
    mentions: dict[str, list[Array]] = {}
    for text in texts:
        files = sorted(map(str, Path(text).iterdir())) if os.path.isdir(text) else None
        if files is not None and not (files := [f for f in files if suffix_of(f) in _SUFFIXES]):
            raise InputError(f"{text} has no {', '.join(_SUFFIXES)} file")
        for file in files or [text]:
            for name, array in read_inputs([file], ()).items():
                mentions.setdefault(name, []).append(array)
    return list(zipped(mentions))


def _read(path: str) -> Array | dict[str, Array]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except OSError as error:
        raise InputError(f"{path}: can't read the file: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a whole .npy or .npz file of numbers") from None


def _bytes_of(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: can't read the file: {error.strerror or error}") from None


def _read_safetensors(path: str) -> dict[str, Array]:
    import safetensors

    try:
        tensors = safetensors.deserialize(_bytes_of(path))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole .safetensors file: {error}") from None
    arrays = {}
    for name, tensor in tensors:
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise InputError(f"{path}: {name!r} has the unsupported type {tensor['dtype']}")
        dtype = dtype_named(_SAFETENSORS_TYPES[tensor["dtype"]])
        arrays[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
    return arrays


def _read_onnx_tensor(path: str) -> tuple[str, Array]:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from onnx import TensorProto

    from variform.frontends.onnx.files import TensorReader

    try:
        tensor = TensorProto.FromString(_bytes_of(path))
        return tensor.name, TensorReader(Path(path)).read(tensor)
    except (DecodeError, CompileError) as error:
        raise InputError(f"{path} is not a whole ONNX tensor: {error}") from None
