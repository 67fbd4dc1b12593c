"""`variform compile`."""

import sys
import time
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from variform.cli import extensions
from variform.cli.models import model_name, parse_models, parse_state
from variform.cli.options import (
    AsJson,
    Inputs,
    Precision,
    Schedules,
    Shapes,
    Tuning,
    check_output,
    print_json,
)
from variform.report.units import byte_text

if TYPE_CHECKING:
    from variform.compiler import Options
    from variform.runtime.samples import Shapes as Sizes


def compile(
    models: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL...",
            help="An ONNX, .pt2 or .mlir file, a checkpoint's folder, or hf://OWNER/NAME[/PATH]. "
            "Several become entry points, named after their files.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, MODEL's name with .vfm.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            help="host, or a target's name. Repeats, or takes a comma list. By default, all."
        ),
    ] = None,
    shape: Shapes = None,
    compile_to: Annotated[
        str | None,
        typer.Option(
            metavar="PHASE", help="Write the IR after import, optimize, dispatch, hal or codegen."
        ),
    ] = None,
    compile_from: Annotated[
        str | None, typer.Option(metavar="PHASE", help="MODEL is the IR that this phase left.")
    ] = None,
    dump_dir: Annotated[Path | None, typer.Option(help="Write each phase's IR here.")] = None,
    cache: Annotated[bool, typer.Option(help="Reuse kernels from earlier compiles.")] = True,
    tuning: Tuning = None,
    schedule: Schedules = None,
    precision: Precision = "f32",
    state: Annotated[
        list[str] | None,
        typer.Option(help="auto, or INPUT=OUTPUT: what a stream keeps between calls. Repeats."),
    ] = None,
    input: Inputs = None,
    extension: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:NAME", help=extensions.HELP)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compile a model into one file for every target.

    With --input, it also measures the error of --precision against f32.
    """
    from variform import compiler
    from variform.compiler.progress import progress_bar
    from variform.frontends.mlir.side_files import write_ir
    from variform.ir.printer import print_op
    from variform.tuning.applying import open_tuning

    start = time.perf_counter()
    model, shapes = parse_models(models, shape)
    added = extensions.load_extensions(extension)
    last_phase = None if compile_to == "serialize" else compile_to
    if output is None and last_phase is None:
        output = Path(f"{model_name(models[0])}.vfm")
    for each in models:
        check_output(output, each)
    with open_tuning(tuning) as stored, progress_bar() as progress:
        options = compiler.Options(
            target, dump_dir, cache, progress, schedule, stored, precision, added, compile_from
        )
        options = replace(options, state=parse_state(state))
        errors = _errors(model, shapes, options, input) if input else {}
        root = compiler.compile_to(model, last_phase or compiler.PHASES[-1], shapes, options)
        if output is not None and last_phase is None:
            compiler.finish(root, options).save(output)
        elif output is not None:
            write_ir(root, output)
    if output is None:
        sys.stdout.buffer.write(print_op(root).encode(errors="surrogateescape"))
        return
    size, seconds = output.stat().st_size, time.perf_counter() - start
    measured = {"errors": errors} if errors else {}
    if as_json:
        print_json({"output": str(output), "size": size, "seconds": seconds} | measured)
    else:
        print(f"wrote {output} ({byte_text(size)}) in {seconds:.1f} s", file=sys.stderr)
        for name, error in errors.items():
            print(f"{name}: relative error {error:.2g} against f32", file=sys.stderr)


def _errors(model: Any, shapes: "Sizes", options: "Options", files: list[str]) -> dict[str, float]:
    """Each output's relative L2 error, on this machine's CPU."""
    from variform import compiler, load
    from variform.cli.comparing import relative_error
    from variform.cli.inputs import read_inputs
    from variform.runtime import entropy

    runs, inputs = [], None
    for precision in "f32", options.precision:
        own = replace(options, targets="host", precision=precision, dump_dir=None)
        with load(compiler.compile(model, shapes, own)) as loaded, entropy.frozen():
            inputs = inputs or read_inputs(files, loaded.inputs)
            runs.append(loaded.run(inputs))
    exact, narrow = runs
    return {
        name: relative_error(narrow[name], wanted) if narrow[name].shape == wanted.shape else inf
        for name, wanted in exact.items()
    }
