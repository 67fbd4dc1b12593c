"""A model's outputs, as text, as JSON or in a file."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from variform.errors import Error
from variform.files import atomic_file, suffix_of
from variform.runtime.driver import Array
from variform.runtime.signature import shape_text


def print_outputs(outputs: Mapping[str, Array], with_values: bool) -> None:
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{shape_text(array.shape)}")
        if with_values:
            print(np.array2string(array, threshold=64))


def json_row(array: Array, with_values: bool) -> dict[str, object]:
    """JSON has no NaN or infinity, so those are strings."""
    described: dict[str, object] = {"dtype": array.dtype.name, "shape": array.shape}
    if with_values and "float" in array.dtype.name:
        wide = array.astype(np.float64)
        values, special = wide.astype(object), ~np.isfinite(wide)
        values[special] = wide[special].astype(str)
        described["values"] = values.tolist()
    elif with_values:
        described["values"] = array.tolist()
    return described


def save_outputs(outputs: Mapping[str, Array], path: Path) -> None:
    if suffix_of(path) == ".npy" and len(outputs) != 1:
        raise Error(f"{path}: the model has {len(outputs)} outputs, so they need a .npz file")
    # These files can't name ml_dtypes' floats, all of which float32 holds exactly.
    arrays = {n: a if a.dtype.isbuiltin == 1 else a.astype(np.float32) for n, a in outputs.items()}
    with atomic_file(path) as file:
        if suffix_of(path) == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # Not `np.savez`, which can't take an array that is named like one of its parameters.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
