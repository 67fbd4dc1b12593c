"""A model's inputs, from files or from a seed."""

import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from variform.errors import InputError
from variform.runtime.driver import Array
from variform.runtime.signature import TensorSpec, check_names


def read_inputs(texts: Sequence[str] | None, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """A model with one input needs no name for it."""
    inputs: dict[str, Array] = {}
    for text in texts or ():
        # A name may itself hold an equals sign, so the model's own names are tried first.
        names = [spec.name for spec in specs if text.startswith(f"{spec.name}=")]
        name = max(names, key=len, default=text.partition("=")[0] if "=" in text else None)
        content = _read(text if name is None else text[len(name) + 1 :])
        if isinstance(content, dict) and name is None:
            inputs.update(content)
        elif isinstance(content, dict):
            raise InputError(f"{text}: a .npz file names its own arrays; give it without NAME=")
        elif name is None and len(specs) != 1:
            raise InputError(f"say which input {text} is: --input NAME={text}")
        else:
            inputs[specs[0].name if name is None else name] = content
    return inputs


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


def complete_inputs(
    given: Mapping[str, Array],
    specs: Sequence[TensorSpec],
    shapes: Mapping[str, tuple[int, ...]],
    seed: int,
    default_sizes: tuple[int, int],
) -> dict[str, Array]:
    """Adds random values for the other inputs.

    A dimension that nothing settles gets one default size if it comes first, else the other.
    """
    check_names(list({*given, *shapes, *(spec.name for spec in specs)}), specs)
    known = {**shapes, **{name: array.shape for name, array in given.items()}}
    symbols = {
        dimension: size
        for spec in specs
        for dimension, size in zip(spec.shape, known.get(spec.name, ()), strict=False)
    }
    random = np.random.default_rng(seed)
    inputs = dict(given)
    for spec in specs:
        if spec.name not in inputs:
            shape = [
                size if isinstance(size, int) else symbols.setdefault(size, default_sizes[axis > 0])
                for axis, size in enumerate(spec.shape)
            ]
            inputs[spec.name] = _random_array(random, known.get(spec.name, shape), spec.dtype)
    return inputs


def _random_array(random: np.random.Generator, shape: Sequence[int], dtype: np.dtype) -> Array:
    try:
        if dtype.kind not in "biu":
            return random.standard_normal(shape).astype(dtype)
        if dtype.kind != "b" and dtype.itemsize == 1:
            return random.integers(0, 256, shape).astype(dtype)
        # Zeros and ones suit indices and masks alike, if no row is masked out entirely.
        array = np.asarray(random.integers(0, 2, shape).astype(dtype))
    except (MemoryError, ValueError):
        raise InputError(f"an input of shape {list(shape)} doesn't fit in memory") from None
    np.atleast_1d(array)[..., :1] = 1
    return array
