"""Comparing a module's variants with the reference interpreter."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from variform.compiler.sources import import_model
from variform.dialects.func import FuncOp
from variform.errors import DeviceError, Error
from variform.format import Archive
from variform.ir.passes import PassManager
from variform.reference import run_function
from variform.runtime.devices import NamedDevice, family_devices
from variform.runtime.driver import Array
from variform.runtime.scalars import dtype_named
from variform.runtime.signature import TensorSpec, convert, describe
from variform.runtime.streams import initial_state
from variform.runtime.variants import needs, variants_of
from variform.transforms.graph import narrowing_passes
from variform.transforms.graph.roundings import DropRoundings, KeepIntermediatesWide
from variform.transforms.ports import inputs_of

# The relative L2 error that passes, by the bytes in a float.
_TOLERANCES = {8: 1e-9, 4: 1e-4, 2: 2e-2}
# Rounding each activation magnifies the tiny differences between two right answers.
NARROW_TOLERANCES = {"bf16": 2e-2, "int8": 1e-1, "int4": 1e-1}


def reference_outputs(
    path: Path, entry: Mapping[str, Any], inputs: Mapping[str, Array], precision: str
) -> list[Array]:
    """For an entry point's row in the manifest. Its state is as in a first call."""
    name, specs = entry["name"], list(map(TensorSpec.from_json, entry["inputs"]))
    arrays = [convert(inputs[spec.name], spec) for spec in specs]
    shapes = {spec.name: array.shape for spec, array in zip(specs, arrays, strict=True)}
    # State takes its sizes from the inputs' symbols, so those stay.
    module = import_model(path, None if "state" in entry else shapes, (), entry.get("fed_back"))
    functions = [op for op in module.body if isinstance(op, FuncOp) and op.is_public]
    function = next((f for f in functions if f.sym_name == name or len(functions) == 1), None)
    ports = inputs_of(function) if function else []
    if function is None or sum(port.state is None for port in ports) != len(specs):
        raise Error(f"{path} has no function {name!r} that takes {describe(specs)}")
    held = [TensorSpec(n.name, dtype_named(n.dtype), n.dims) for n in ports[len(specs) :]]
    PassManager([*narrowing_passes(precision), KeepIntermediatesWide(), DropRoundings()]).run(
        function
    )
    outputs = run_function(function, [*arrays, *initial_state(held, specs, arrays)])
    return outputs[: len(outputs) - len(held)]


def runnable_variants(
    archive: Archive, say: Callable[[str], None]
) -> Iterator[tuple[NamedDevice, str]]:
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


def judge(
    outputs: Sequence[tuple[str, Array]], expected: Sequence[Array], tolerance: float | None
) -> tuple[bool, str]:
    if len(outputs) != len(expected):
        return False, f"it has {len(outputs)} outputs, and the reference has {len(expected)}"
    worst = 0.0
    for (name, actual), wanted in zip(outputs, expected, strict=True):
        if actual.shape != wanted.shape or actual.itemsize != wanted.itemsize:
            found = f"{actual.dtype}{list(actual.shape)}"
            return False, f"{name} is {found}, not {wanted.dtype}{list(wanted.shape)}"
        # The reference holds the types that are narrower than 16 bits as their bytes.
        is_exact = actual.dtype.kind in "biu" or actual.itemsize == 1
        error = relative_error(actual, wanted.view(actual.dtype) if is_exact else wanted)
        if is_exact and tolerance is None:
            if wrong := np.count_nonzero(_bits(actual) != _bits(wanted)):
                return False, f"{name} differs in {wrong} of {actual.size} elements"
        elif not error <= (_TOLERANCES[actual.itemsize] if tolerance is None else tolerance):
            return False, f"{name} has a relative error of {error:.1e}"
        worst = max(worst, error)
    return True, f"relative error {worst:.1e}"


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def relative_error(actual: Array, expected: Array) -> float:
    """Infinite unless NaNs and infinities are in the same places."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    scale = np.abs(expected[finite]).max(initial=0.0) or 1.0
    difference = np.linalg.norm((actual[finite] - expected[finite]) / scale)
    return float(difference / (np.linalg.norm(expected[finite] / scale) or 1.0))
