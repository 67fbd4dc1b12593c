"""`variform.compile`: the compiler, joined to PyTorch's exporter and to tuning databases."""

from collections.abc import Sequence
from typing import Any

from variform import compiler
from variform.compiler.pipeline import Progress, no_progress
from variform.compiler.schedules import ScheduleFiles
from variform.compiler.targets import TargetChoice
from variform.errors import CompileError
from variform.files import PathLike
from variform.format import Module
from variform.frontends.extension import Extension
from variform.frontends.pytorch import export, is_module
from variform.frontends.state import State
from variform.runtime.samples import Shapes
from variform.tuning.applying import open_tuning


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    targets: TargetChoice = None,
    shapes: Shapes | None = None,
    dynamic_shapes: Any = None,
    precision: str = "f32",
    state: State = None,
    samples: Any = None,
    tuning: PathLike | None = None,
    schedule: ScheduleFiles = None,
    cache: bool = True,
    progress: Progress | None = None,
    extensions: Sequence[Extension] = (),
    dump_dir: PathLike | None = None,
    compile_from: str | None = None,
) -> Module:
    """Compiles a model, for every target unless `targets` names some, such as ["host"].

    `model` is an ONNX, MLIR or .pt2 file, an hf:// address, a `ModelProto`, an `ExportedProgram`,
    a checkpoint's folder, or a `torch.nn.Module`. Only the last takes `example_inputs` and
    `dynamic_shapes`, as `torch.export` does. A dict of the others gives several entry points.

    `state` maps inputs to the outputs that a stream feeds back to them, or is "auto".
    `samples` are typical inputs, as a list of dicts, which improve `int8` and `int4`.

    `shapes` fixes the sizes of named inputs. `schedule` names files of Transform scripts, and
    `tuning` a database from `tune`. `dump_dir` gets the IR after each phase, and with
    `compile_from`, the model is the IR that this phase left.
    """
    if is_module(model):
        model = export(model, example_inputs, dynamic_shapes)
    elif example_inputs is not None or dynamic_shapes is not None:
        raise CompileError(
            "only a PyTorch module takes example inputs and dynamic shapes; "
            "pass targets and shapes by keyword"
        )
    with open_tuning(tuning) as stored:
        options = compiler.Options(
            targets=targets,
            dump_dir=dump_dir,
            cache=cache,
            progress=progress or no_progress,
            schedule=schedule,
            tuning=stored,
            precision=precision,
            extensions=extensions,
            compile_from=compile_from,
            state=state,
            samples=samples,
        )
        return compiler.compile(model, shapes, options)
