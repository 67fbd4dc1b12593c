"""`variform verify`."""

from pathlib import Path
from typing import Annotated

import typer

from variform.cli import options
from variform.errors import DeviceError, Error

# For a dynamic dimension that comes first, and for the others, which then leave remainders.
_ODD_SIZES = 2, 37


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
    from variform.cli.comparing import expectation, judge, runnable_variants
    from variform.cli.inputs import read_inputs
    from variform.format import Archive
    from variform.runtime import entropy
    from variform.runtime.model import Model
    from variform.runtime.samples import complete_inputs
    from variform.runtime.signature import TensorSpec, check_entry_point

    archive = Archive(module)
    rows = {row["name"]: row for row in archive.manifest["entry_points"]}
    check_entry_point(name := entry or next(iter(rows)), list(rows))
    specs = list(map(TensorSpec.from_json, rows[name]["inputs"]))
    given = read_inputs(input, specs)
    inputs = complete_inputs(given, specs, options.parse_shapes(shape), seed, _ODD_SIZES)
    runs, expected = [], None
    for device, variant in runnable_variants(archive, (lambda line: None) if as_json else print):
        with Model(archive, device, variant) as model, entropy.frozen():
            outputs = model[name].run(inputs)  # First, since the module checks the inputs.
            if expected is None:
                expected, usual = expectation(against, rows[name], inputs, archive.manifest)
                tolerance = usual if tolerance is None else tolerance
        listed = [(port["name"], outputs[port["name"]]) for port in rows[name]["outputs"]]
        passed, text = judge(listed, expected, tolerance)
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
