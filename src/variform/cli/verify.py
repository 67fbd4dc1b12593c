"""`variform verify`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from variform.cli import options
from variform.cli.inputs import read_inputs
from variform.errors import DeviceError, Error
from variform.format import Archive
from variform.runtime.devices import NamedDevice, family_devices
from variform.runtime.driver import Array
from variform.runtime.model import Model
from variform.runtime.samples import complete_inputs
from variform.runtime.signature import TensorSpec, check_shapes, convert, describe
from variform.runtime.variants import needs, variants_of

# The relative L2 error that passes, by the bytes in a float.
_TOLERANCES = {8: 1e-9, 4: 1e-4, 2: 2e-2}


def verify(
    module: options.ModulePath,
    against: Annotated[Path, typer.Option(help="The model that the module was compiled from.")],
    input: options.Inputs = None,
    shape: options.Shapes = None,
    seed: options.Seed = 0,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="The relative L2 error that passes.")
    ] = None,
    entry: options.Entry = None,
    as_json: options.AsJson = False,
) -> None:
    """Check every variant that this machine can run against the reference interpreter."""
    archive = Archive(module)
    rows = {row["name"]: row for row in archive.manifest["entry_points"]}
    if (row := rows.get(entry or next(iter(rows)))) is None:
        raise Error(f"no entry point {entry!r}; there are {', '.join(rows)}")
    specs = list(map(TensorSpec.from_json, row["inputs"]))
    given = read_inputs(input, specs)
    inputs = complete_inputs(given, specs, options.parse_shapes(shape), seed, (2, 37))
    arrays = [convert(inputs[spec.name], spec) for spec in specs]
    check_shapes([array.shape for array in arrays], specs)
    expected = _reference(against, row["name"], specs, arrays)

    runs = []
    for device, variant in _runnable(archive, (lambda line: None) if as_json else print):
        with Model(archive, device, variant) as model:
            passed, text = _judge(model[row["name"]].run(inputs), expected, tolerance)
        runs.append({"variant": variant, "device": device.name, "ok": passed, "details": text})
        if not as_json:
            print(f"{variant} on {device.name}: {'ok' if passed else 'MISMATCH'}, {text}")
    if as_json:
        options.print_json({"runs": runs})
    verdicts = [run["ok"] for run in runs]
    if not verdicts:
        raise DeviceError(f"this machine can run none of the variants of {module}")
    if not all(verdicts):
        raise Error(f"{verdicts.count(False)} of {len(verdicts)} runs disagree with {against}")


def _reference(
    path: Path, name: str, specs: Sequence[TensorSpec], arrays: Sequence[Array]
) -> list[Array]:
    from variform.compiler.sources import import_model
    from variform.dialects.func import FuncOp
    from variform.reference import run_function

    shapes = {spec.name: array.shape for spec, array in zip(specs, arrays, strict=True)}
    function = import_model(path, shapes).symbols().get(name)
    if not isinstance(function, FuncOp) or len(function.entry.arguments) != len(specs):
        raise Error(f"{path} has no function {name!r} that takes {describe(specs)}")
    return run_function(function, arrays)


def _runnable(archive: Archive, say: Callable[[str], None]) -> Iterator[tuple[NamedDevice, str]]:
    for family in archive.manifest["programs"]:
        try:
            devices = family_devices(family)
        except DeviceError as error:
            say(f"{family}: skipped, {error}")
            continue
        for device in devices:
            for variant in variants_of(archive, family):
                if lacking := variant.lacks(device.device):
                    say(f"{variant.name} on {device.name}: skipped, {needs(lacking)}")
                else:
                    yield device, variant.name


def _judge(
    outputs: Mapping[str, Array], expected: Sequence[Array], tolerance: float | None
) -> tuple[bool, str]:
    if len(outputs) != len(expected):
        return False, f"it has {len(outputs)} outputs, and the reference has {len(expected)}"
    worst = 0.0
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        if actual.shape != wanted.shape or actual.itemsize != wanted.itemsize:
            found = f"{actual.dtype}{list(actual.shape)}"
            return False, f"{name} is {found}, not {wanted.dtype}{list(wanted.shape)}"
        is_exact = actual.dtype.kind in "biu"
        error = _relative_error(actual, wanted.view(actual.dtype) if is_exact else wanted)
        if is_exact and tolerance is None:
            if wrong := np.count_nonzero(actual != wanted.view(actual.dtype)):
                return False, f"{name} differs in {wrong} of {actual.size} elements"
        elif not error <= (_TOLERANCES[actual.itemsize] if tolerance is None else tolerance):
            return False, f"{name} has a relative error of {error:.1e}"
        worst = max(worst, error)
    return True, f"relative error {worst:.1e}"


def _relative_error(actual: Array, expected: Array) -> float:
    """Infinite unless NaNs and infinities are in the same places."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    scale = np.abs(expected[finite]).max(initial=0.0) or 1.0
    difference = np.linalg.norm((actual[finite] - expected[finite]) / scale)
    return float(difference / (np.linalg.norm(expected[finite] / scale) or 1.0))
