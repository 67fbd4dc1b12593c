"""`variform run`."""

from pathlib import Path
from typing import Annotated

import typer

from variform.cli import options


def run(
    module: options.ModulePath,
    input: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz file, or a .npy file for a single output."),
    ] = None,
    device: options.DeviceName = "cpu",
    variant: options.VariantName = None,
    threads: options.Threads = None,
    entry: options.Entry = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a module once. Without --output, print the results."""
    from variform.cli.inputs import read_inputs
    from variform.cli.outputs import json_row, print_outputs, save_outputs
    from variform.runtime.model import load

    options.check_output(output, module)
    model = load(module, device=device, threads=threads, variant=variant)
    function = model[entry or model.name]
    outputs = function.run(read_inputs(input, function.inputs))
    if output is not None:
        save_outputs(outputs, output)
    if as_json:
        options.print_json({name: json_row(a, output is None) for name, a in outputs.items()})
    else:
        print_outputs(outputs, output is None)
