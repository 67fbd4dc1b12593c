"""The shapes that a user gives, and random inputs of them for timing and checking a model."""

from collections.abc import Iterator, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np

from variform.errors import Error, InputError
from variform.runtime.driver import Array
from variform.runtime.signature import TensorSpec, check_names

# The sizes of inputs, or the size of a symbolic dimension, by name.
Shapes = Mapping[str, Sequence[int] | int]

# For timing: the size of a dimension that comes first, and of the others, where nothing settles it.
USUAL_SIZES = 1, 128
# Stands for the name of a model's only input.
UNNAMED = ""


def checked_shapes(shapes: object, kind: type[Error], with_names: bool = False) -> Shapes:
    """With NumPy's integers and arrays made Python's. `with_names` allows symbols among sizes."""
    if not isinstance(shapes, Mapping):
        raise kind(f"shapes takes a dict such as {{'x': (1, 3, 224, 224)}}, not {shapes!r}")

    def size(given: Any) -> int | str:
        return given if with_names and isinstance(given, str) else index(given)

    checked: dict[str, Any] = {}
    for name, sizes in shapes.items():
        try:
            is_shape = np.iterable(sizes) and not isinstance(sizes, str)
            checked[name] = tuple(map(size, sizes)) if is_shape else index(sizes)
        except TypeError:
            raise kind(f"the shape for {name!r} must be whole numbers, not {sizes!r}") from None
    return checked


def complete_inputs(
    given: Mapping[str, Any],
    specs: Sequence[TensorSpec],
    shapes: Shapes,
    seed: int,
    default_sizes: tuple[int, int],
) -> dict[str, Array]:
    """Adds random values for the other inputs.

    A dimension that nothing settles gets one default size if it comes first, else the other.
    """
    symbols = {name: size for name, size in shapes.items() if isinstance(size, int)}
    if unknown := set(symbols).difference(*(spec.shape for spec in specs)):
        raise InputError(f"no input has a dimension named {min(unknown)!r}")
    known = {name: sizes for name, sizes in shapes.items() if not isinstance(sizes, int)}
    known |= {name: np.shape(array) for name, array in given.items()}
    check_names(list({*known, *(spec.name for spec in specs)}), specs)
    symbols |= {
        dimension: size
        for spec in specs
        for dimension, size in zip(spec.shape, known.get(spec.name, ()), strict=False)
        if isinstance(dimension, str)
    }
    random = np.random.default_rng(seed)
    inputs = dict(given)
    for spec in specs:
        if spec.name not in inputs:
            shape = [
                size if isinstance(size, int) else symbols.setdefault(size, default_sizes[axis > 0])
                for axis, size in enumerate(spec.shape)
            ]
            inputs[spec.name] = random_array(random, known.get(spec.name, shape), spec.dtype)
    return inputs


def random_array(random: np.random.Generator, shape: Sequence[int], dtype: np.dtype) -> Array:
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


def zipped(parts: Mapping[str, Sequence[Array]]) -> Iterator[dict[str, Array]]:
    """An input that is given once belongs to every call."""
    count = max(map(len, parts.values()), default=1)
    for name, arrays in parts.items():
        if len(arrays) not in (1, count):
            raise InputError(f"input {name!r} has {len(arrays)} samples, and another has {count}")
    for at in range(count):
        yield {name: arrays[at % len(arrays)] for name, arrays in parts.items()}
