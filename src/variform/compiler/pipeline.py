"""The list of phases, and running them."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from variform.compiler.cache import KernelCache
from variform.compiler.codegen import GenerateCode
from variform.compiler.collection import collect_aged, collecting_rarely, not_collecting
from variform.compiler.observing import ObserveSamples
from variform.compiler.schedules import ScheduleFiles, Schedules, Tuning
from variform.compiler.serialize import serialize
from variform.compiler.sources import import_model, read_dump, showing_lines
from variform.compiler.structure import RequestPrecisions, RequestStructure
from variform.compiler.targets import FAMILIES, TargetChoice, resolve_targets
from variform.errors import CompileError
from variform.files import PathLike, check_path
from variform.format import Module
from variform.frontends.extension import Extension
from variform.frontends.mlir.side_files import write_ir
from variform.frontends.state import State
from variform.ir.builtin import ModuleOp
from variform.ir.passes import Pass, PassManager
from variform.ir.verifier import verify
from variform.runtime.devices import check_system
from variform.runtime.samples import Shapes
from variform.transforms.graph import dispatch_passes, optimize_passes
from variform.transforms.hal.pipeline import hal_passes, selection_passes

# The phases that leave IR. After them comes "serialize".
PHASES = ("import", "optimize", "dispatch", "hal", "codegen")

# Told of each phase as it starts, and then of how many of its items are done, and of how many.
Progress = Callable[[str, int, int], None]


def no_progress(phase: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Options:
    """`targets` are names such as "host", or None for the default set. `dump_dir` gets IR."""

    targets: TargetChoice = None
    dump_dir: PathLike | None = None
    cache: bool = True
    progress: Progress = no_progress
    schedule: ScheduleFiles = None
    tuning: Tuning | None = None
    precision: str = "f32"
    extensions: Sequence[Extension] = ()
    # The model is the IR that this phase left.
    compile_from: str | None = None
    state: State = None
    # Inputs that show what narrowed layers will be given, as `samples.calls_in` takes them.
    samples: Any = None


def compile(model: Any, shapes: Shapes | None, options: Options) -> Module:
    """`shapes` fixes the sizes of named inputs."""
    module = finish(compile_to(model, PHASES[-1], shapes, options), options)
    collect_aged()
    return module


@collecting_rarely()
def compile_to(model: Any, last: str, shapes: Shapes | None, options: Options) -> ModuleOp:
    """The IR after a phase."""
    check_system()
    done, end = _position(options.compile_from or "import"), _position(last)
    if end < done:
        raise CompileError(f"the phase {last!r} comes before {options.compile_from!r}")
    if options.compile_from and shapes:
        raise CompileError("shapes are fixed at import, so not when resuming from a phase")
    if options.compile_from and options.state:
        raise CompileError("state is tied at import, so not when resuming from a phase")
    # A misspelt target or path fails before any work is done.
    for path in model, options.dump_dir:
        if isinstance(path, str | os.PathLike):
            check_path(path, CompileError)
    resolve_targets(options.targets, options.precision)
    with showing_lines(model):
        if options.compile_from:
            root = read_dump(model, done >= PHASES.index("dispatch"), options.extensions)
        else:
            options.progress("import", 0, 0)
            root = import_model(model, shapes, options.extensions, options.state)
            _dump(root, "import", options)
        run_phases(root, PHASES[done + 1 : end + 1], options)
    return root


def _position(phase: str) -> int:
    if phase not in PHASES:
        raise CompileError(f"unknown phase {phase!r}; choose from {', '.join(PHASES)}")
    return PHASES.index(phase)


@collecting_rarely()
def compile_ir(
    root: ModuleOp, targets: TargetChoice = None, *, after: str = "import", **options: Any
) -> Module:
    """Compiles IR in the form that a phase leaves it, and changes it on the way."""
    settings = Options(targets, **options)
    run_phases(root, PHASES[PHASES.index(after) + 1 :], settings)
    return finish(root, settings)


def run_phases(root: ModuleOp, phases: Sequence[str], options: Options) -> None:
    passes = _passes(options)
    for phase in phases:
        options.progress(phase, 0, 0)
        # Each kernel's garbage is collected as it comes.
        with nullcontext() if phase == "codegen" else not_collecting():
            PassManager(passes[phase]).run(root)
        _dump(root, phase, options)


def _passes(options: Options) -> Mapping[str, Sequence[Pass]]:
    targets = resolve_targets(options.targets, options.precision)
    variants = [variant for target in targets for variant in target.variants]
    families = {variant.family: FAMILIES[variant.family].passes for variant in variants}
    schedules, progress = Schedules(options.schedule, options.tuning), options.progress
    generate = GenerateCode(
        targets, KernelCache(options.cache), partial(progress, "codegen"), schedules
    )
    requests: list[Pass] = [RequestPrecisions(schedules)]
    if options.samples is not None:
        build = partial(compile_ir, targets="host", cache=options.cache)
        requests.append(ObserveSamples(options.samples, options.precision, build))
    return {
        "optimize": optimize_passes(options.precision, requests),
        "dispatch": [RequestStructure(schedules), *dispatch_passes(families)],
        "hal": hal_passes(variants),
        "codegen": [generate, *selection_passes()],
    }


def finish(root: ModuleOp, options: Options) -> Module:
    """The module, from the IR after the last phase."""
    options.progress("serialize", 0, 0)
    verify(root)
    return serialize(root, options.precision)


def _dump(root: ModuleOp, phase: str, options: Options) -> None:
    if options.dump_dir is None:
        return
    write_ir(root, Path(options.dump_dir) / f"{PHASES.index(phase) + 1}-{phase}.mlir")
