"""Running `torch.onnx.export`, and reading what it leaves out of the ONNX model."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils._pytree import tree_map_only

from variform.errors import CompileError
from variform.frontends.pytorch.exported import Exported, Limit

_SHOWN_LINES = 6
# torch traces as if every dynamic size were at least this, and means the trace for 0 and 1 too.
_ASSUMED_LEAST_SIZE = 2


def export_model(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Exported:
    if isinstance(model, torch.nn.Module) and example_inputs is None:
        raise CompileError("a PyTorch module needs example inputs: compile(module, (x, y))")
    args, kwargs = _distinct(_arguments(example_inputs))
    with _quiet():
        if isinstance(model, str | os.PathLike):
            model = _load(Path(model))
        try:
            result = torch.onnx.export(
                model,
                args,
                kwargs=kwargs,
                dynamic_shapes=dynamic_shapes,
                dynamo=True,
                verbose=False,
            )
        except Exception as error:
            raise CompileError(f"torch can't export the model: {_cause(error)}") from error
    assert result is not None and result.exported_program is not None
    program = result.exported_program
    _refuse_mutation(program)
    inputs = [
        spec.arg.name
        for spec in program.graph_signature.input_specs
        if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
    ]
    # An input that is also returned has lost its name to the output.
    graph = result.model.graph
    for position, output in enumerate(graph.outputs):
        output.name = f"output {position}"
    for name, value in zip(inputs, graph.inputs, strict=True):
        value.name = name
    return Exported(result.model_proto, _output_names(program), list(_limits(program, inputs)))


def _arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if isinstance(example_inputs, tuple | list):
        return tuple(example_inputs), {}
    return () if example_inputs is None else (example_inputs,), {}


def _distinct(arguments: Any) -> Any:
    """A tensor that is the example for two inputs would be traced as a single input."""
    seen: set[int] = set()

    def separate(example: torch.Tensor) -> torch.Tensor:
        is_repeat = id(example) in seen
        seen.add(id(example))
        return example.clone() if is_repeat else example

    return tree_map_only(torch.Tensor, separate, arguments)


def _load(path: Path) -> ExportedProgram:
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except OSError as error:
        raise CompileError(f"{path}: can't be read: {error.strerror or error}") from None
    except Exception as error:
        raise CompileError(f"{path}: torch.export.load can't read it: {_cause(error)}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on optional packages and on its own use of deprecated functions."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", "# The axis name")
            yield
    finally:
        logger.setLevel(level)


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip()]
    return "\n  ".join(lines[:_SHOWN_LINES]) or type(error).__name__


def _refuse_mutation(program: ExportedProgram) -> None:
    """The exporter drops such updates, so later calls would be wrong."""
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise CompileError(
                f"the model updates {spec.target!r} in place, and a module keeps no state. "
                "Call .eval() on it, or make it return the new value"
            )


def _output_names(program: ExportedProgram) -> list[str]:
    signature = program.graph_signature
    specs = [spec for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    paths = zip(_leaf_paths(program.call_spec.out_spec), specs, strict=True)
    return [
        ".".join(path if path and not path[0].isdecimal() else ("output", *path))
        for path, spec in paths
        if not isinstance(spec.arg, ConstantArgument)
    ]


def _leaf_paths(tree: Any) -> Iterator[tuple[str, ...]]:
    """The keys, field names or positions that lead to each leaf."""
    if tree.is_leaf():
        yield ()
        return
    keys = getattr(tree.context, "_fields", tree.context)
    is_named = isinstance(keys, list | tuple) and len(keys) == tree.num_children
    for at in range(tree.num_children):
        key = keys[at] if is_named and isinstance(keys[at], str) else str(at)
        yield from ((key, *path) for path in _leaf_paths(tree.child(at)))


def _limits(program: ExportedProgram, inputs: list[str]) -> Iterator[Limit]:
    for node in program.graph.find_nodes(op="placeholder"):
        example = node.meta.get("val")
        if node.name not in inputs or not isinstance(example, torch.Tensor):
            continue
        for axis, size in enumerate(example.shape):
            bounds = (
                None if isinstance(size, int) else program.range_constraints.get(size.node.expr)
            )
            if bounds and bounds.lower > _ASSUMED_LEAST_SIZE:
                yield Limit(node.name, axis, False, int(bounds.lower))
            if bounds and bounds.upper < 2**31:
                yield Limit(node.name, axis, True, int(bounds.upper))
