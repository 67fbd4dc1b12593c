"""Random inputs, for timing and checking a model."""

from collections.abc import Mapping, Sequence

import numpy as np

from variform.errors import InputError
from variform.runtime.driver import Array
from variform.runtime.signature import TensorSpec, check_names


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
