"""`variform compile`."""

import sys
import time
from contextlib import suppress
from dataclasses import replace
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
from variform.errors import DeviceError
from variform.report.units import byte_text

if TYPE_CHECKING:
    from variform.compiler import Options
    from variform.format import Module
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
            help="host, or a target's name. Repeats, or takes a comma list. Default: all but web."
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

    Samples from --input improve int8 and int4, and it prints its error on them against f32.
    """
    from variform import compiler
    from variform.cli.inputs import read_samples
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
        options = replace(options, samples=read_samples(input) if input else None)
        root = compiler.compile_to(model, last_phase or compiler.PHASES[-1], shapes, options)
        module = compiler.finish(root, options) if last_phase is None else None
        errors = _errors(model, shapes, options, module) if input and output else {}
        if output is not None and module is not None:
            module.save(output)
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


def _errors(
    model: Any, shapes: "Sizes", options: "Options", module: "Module | None"
) -> dict[str, float]:
    """Each output's largest relative L2 error on the samples, on this machine's CPU."""
    from variform import compiler, load
    from variform.compiler.samples import calls_in
    from variform.runtime import entropy
    from variform.tuning.checking import output_errors

    here = replace(options, targets="host", dump_dir=None)
    narrow = None
    with suppress(DeviceError):
        narrow = module and load(module, verify=False)
    narrow = narrow or load(compiler.compile(model, shapes, here))
    plain = replace(here, precision="f32", samples=None, tuning=None, schedule=None)
    with narrow, load(compiler.compile(model, shapes, plain)) as exact:
        rows = []
        for call in calls_in(options.samples, exact.inputs):
            outputs = []
            for each in narrow, exact:
                with entropy.frozen():
                    outputs.append(each.run(call))
            rows.append(output_errors(*outputs))
    return {name: max(row[name] for row in rows) for name in rows[0]}
