"""`variform run`."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from variform.cli.inputs import read_inputs
from variform.cli.options import (
    AsJson,
    DeviceName,
    Entry,
    Inputs,
    ModulePath,
    Threads,
    VariantName,
    print_json,
)
from variform.errors import Error
from variform.files import atomic_file
from variform.runtime.driver import Array
from variform.runtime.model import load
from variform.runtime.signature import shape_text


def run(
    module: ModulePath,
    input: Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz file, or a .npy file for a single output."),
    ] = None,
    device: DeviceName = "cpu",
    variant: VariantName = None,
    threads: Threads = None,
    entry: Entry = None,
    as_json: AsJson = False,
) -> None:
    """Run a module once. Without --output, print the results."""
    model = load(module, device=device, threads=threads, variant=variant)
    function = model[entry or model.name]
    outputs = function.run(read_inputs(input, function.inputs))
    if output is not None:
        _save(outputs, output)
    if as_json:
        print_json({name: _described(array, output is None) for name, array in outputs.items()})
        return
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{shape_text(array.shape)}")
        if output is None:
            print(np.array2string(array, threshold=64))


def _described(array: Array, with_values: bool) -> dict[str, object]:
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


def _save(outputs: Mapping[str, Array], path: Path) -> None:
    if path.suffix == ".npy" and len(outputs) != 1:
        raise Error(f"{path}: the model has {len(outputs)} outputs, so they need a .npz file")
    # These files can't name ml_dtypes' floats, all of which float32 holds exactly.
    arrays = {n: a if a.dtype.isbuiltin == 1 else a.astype(np.float32) for n, a in outputs.items()}
    with atomic_file(path) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # Not `np.savez`, which can't take an array that is named like one of its parameters.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array)
