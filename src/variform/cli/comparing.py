"""Comparing a module's variants with the reference interpreter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from variform.builder.views import is_known_at_load
from variform.compiler.sources import import_model
from variform.dialects import nn
from variform.dialects.func import FuncOp
from variform.errors import DeviceError, Error
from variform.format import Archive
from variform.ir.core import Operation
from variform.ir.passes import PassManager
from variform.reference import run_function
from variform.runtime.devices import NamedDevice, family_devices
from variform.runtime.driver import Array
from variform.runtime.scalars import dtype_named
from variform.runtime.signature import TensorSpec, convert, describe
from variform.runtime.streams import initial_state
from variform.runtime.variants import needs, variants_of
from variform.transforms.graph import narrowing_pass
from variform.transforms.graph.precisions import request_plan
from variform.transforms.graph.roundings import DropRoundings, KeepIntermediatesWide
from variform.transforms.ports import inputs_of
from variform.transforms.schedule.choices import Choices
from variform.tuning.checking import relative_error

# The relative L2 error that passes, by the bytes in a float.
_TOLERANCES = {8: 1e-9, 4: 1e-4, 2: 2e-2}
# Rounding each activation magnifies the tiny differences between two right answers.
_NARROW_TOLERANCES = {"bf16": 2e-2, "int8": 1e-1, "int4": 1e-1, "mixed": 1e-1}


def expectation(
    path: Path, entry: Mapping[str, Any], inputs: Mapping[str, Array], manifest: Mapping[str, Any]
) -> tuple[list[Array], float | None]:
    """The outputs of a first call of the model, narrowed as a module was; and the error allowed."""
    name, specs = entry["name"], list(map(TensorSpec.from_json, entry["inputs"]))
    arrays = [convert(inputs[spec.name], spec) for spec in specs]
    shapes = {spec.name: array.shape for spec, array in zip(specs, arrays, strict=True)}

    def run(precision: str, plan: Choices) -> tuple[list[Array], bool]:
        # State takes its sizes from the inputs' symbols, so those stay.
        root = import_model(path, None if "state" in entry else shapes, (), entry.get("fed_back"))
        functions = [op for op in root.body if isinstance(op, FuncOp) and op.is_public]
        function = next((f for f in functions if f.sym_name == name or len(functions) == 1), None)
        ports = inputs_of(function) if function else []
        if function is None or sum(port.state is None for port in ports) != len(specs):
            raise Error(f"{path} has no function {name!r} that takes {describe(specs)}")
        held = [TensorSpec(n.name, dtype_named(n.dtype), n.dims) for n in ports[len(specs) :]]
        request_plan(root, plan)
        PassManager([narrowing_pass(precision), KeepIntermediatesWide(), DropRoundings()]).run(root)
        rounds = _computes_from_codes(root)
        outputs = run_function(function, [*arrays, *initial_state(held, specs, arrays)])
        return outputs[: len(outputs) - len(held)], rounds

    precision = manifest.get("precision", "f32")
    expected, rounds = run(precision, manifest.get("plan", {}))
    tolerance = _NARROW_TOLERANCES.get("int8" if rounds else precision)
    if tolerance and manifest.get("steered"):
        # Without the samples, the weights are rounded another way, which errs about as much.
        exact, _ = run("f32", {})
        return exact, tolerance + 2 * max(map(relative_error, expected, exact))
    return expected, tolerance


def _computes_from_codes(root: Operation) -> bool:
    """Whether a model rounds what it has computed to integers, and goes on from those."""

    def at_run_time(kind: type[Operation]) -> bool:
        around = (op.parent for op in root.find_all(kind))
        return any(not all(map(is_known_at_load, op.results)) for op in around if op)

    both_ways = at_run_time(nn.QuantizeOp) and at_run_time(nn.DequantizeOp)
    return both_ways or at_run_time(nn.DotBytesOp)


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
