"""From a module, an `ExportedProgram` or a .pt2 file to ONNX, and what ONNX can't say."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx.experimental import _config as shape_config
from torch.onnx._internal.exporter import _dynamic_shapes, _ir_passes
from torch.onnx._internal.exporter._capture_strategies import CAPTURE_STRATEGIES
from torch.onnx._internal.exporter._core import TorchTensor
from torch.onnx._internal.exporter._flags import set_onnx_exporting_flag
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from variform.errors import CompileError, Error
from variform.frontends.pytorch.containers import opened_containers
from variform.frontends.pytorch.decompositions import decompositions
from variform.frontends.pytorch.exported import Exported, Limit
from variform.frontends.pytorch.translation import translate

_SHOWN_LINES = 6
# torch traces as if every dynamic size were at least this, and means the trace for 0 and 1 too.
_ASSUMED_LEAST_SIZE = 2
_ASKING_FOR_STRIDES = "reshape", "flatten", "contiguous", "matmul", "__matmul__", "einsum"


def export_model(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Exported:
    if isinstance(model, torch.nn.Module) and example_inputs is None:
        raise CompileError("a PyTorch module needs example inputs: compile(module, (x, y))")
    with tracing():
        if isinstance(model, str | os.PathLike):
            model = _load(Path(model))
        if isinstance(model, torch.nn.Module):
            args, kwargs = _distinct(_arguments(example_inputs))
            model = _capture(model, args, kwargs, dynamic_shapes)
        # A size of 1 must not be traced apart from the others.
        with shape_config.patch(backed_size_oblivious=True), _AnyStrides():
            program = model.run_decompositions(decompositions(with_composites=True))
        _refuse_mutation(program)
        _refuse_unfit_tensors(program)
        inputs = [
            spec.arg.name
            for spec in program.graph_signature.input_specs
            if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
        ]
        limits, names = list(_limits(program, inputs)), _output_names(program)
        output = program.graph.output_node()
        pairs = zip(output.args[0], program.graph_signature.output_specs, strict=True)
        results = (each for each, spec in pairs if spec.kind == OutputKind.USER_OUTPUT)
        output.args = ([each for each in results if isinstance(each, torch.fx.Node)],)
        translated = translate(program.graph_module)
        _attach_weights(translated.graph, program, inputs)
        if dynamic_shapes is not None:
            names_of_sizes = _dynamic_shapes.create_rename_mapping(
                translated.graph.inputs, dynamic_shapes
            )
            _ir_passes.rename_axis(translated, names_of_sizes)
        return Exported(ir.to_proto(translated), names, limits)


class _AnyStrides(TorchFunctionMode):
    """Lets calls choose between a view and a copy without holding the trace to sizes other than 1.

    The elements are the same either way, and a decoder's step has one token.
    """

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        asks = getattr(function, "__name__", "").partition(".")[0] in _ASKING_FOR_STRIDES
        sizes = (n for x in args if asks and isinstance(x, torch.Tensor) for n in x.shape)
        size = next((n for n in sizes if isinstance(n, torch.SymInt)), None)
        with nullcontext() if size is None else size.node.shape_env.suppress_guards():
            return function(*args, **(kwargs or {}))


def _capture(module: torch.nn.Module, args: Any, kwargs: Any, sizes: Any) -> ExportedProgram:
    if module.training:
        warnings.warn("the module is in training mode; call .eval() on it", stacklevel=1)
    sizes, _ = _dynamic_shapes.convert_str_to_export_dim(sizes)
    errors = []
    with opened_containers(module), _AnyStrides():
        for strategy in CAPTURE_STRATEGIES:
            result = set_onnx_exporting_flag(strategy())(module, args, kwargs, sizes)
            if result.success:
                return result.exported_program
            errors.append(result.exception)
    raise errors[0]


def _attach_weights(graph: ir.Graph, program: ExportedProgram, inputs: list[str]) -> None:
    weights = {**program.state_dict, **program.constants}
    values = list(graph.inputs)
    graph.inputs.clear()
    for spec, value in zip(program.graph_signature.input_specs, values, strict=True):
        if spec.arg.name in inputs:
            graph.inputs.append(value)
        elif value.uses() or value.is_graph_output():
            weight = weights[spec.target].detach()
            weight = torch.view_as_real(weight.resolve_conj()) if weight.is_complex() else weight
            value.const_value = TorchTensor(weight, value.name)
            graph.register_initializer(value)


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
        raise CompileError(
            f"{path}: torch.export.load can't read it: {short_cause(error)}"
        ) from error


@contextmanager
def tracing() -> Iterator[None]:
    """Turns torch's failures into short errors, and mutes its remarks on its own affairs."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", "# The axis name")
            yield
    except Error:
        raise
    except Exception as error:
        raise CompileError(f"torch can't export the model: {short_cause(error)}") from error
    finally:
        logger.setLevel(level)


def short_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip()]
    text = "\n  ".join(lines[:_SHOWN_LINES])
    # Some of torch's messages are a bare name, and only their class says what is wrong.
    return text if " " in text else f"{type(error).__name__} {text}".strip()


def _refuse_mutation(program: ExportedProgram) -> None:
    """The exporter drops such updates, so later calls would be wrong."""
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise CompileError(
                f"the model updates {spec.target!r} in place, and a module keeps no state. "
                "Call .eval() on it, or make it return the new value"
            )


def _refuse_unfit_tensors(program: ExportedProgram) -> None:
    signature = program.graph_signature
    for node in program.graph.nodes:
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            continue
        if example.layout != torch.strided:
            raise CompileError(f"tensors of layout {example.layout} are not supported")
        if example.is_complex() and node.name in (*signature.user_inputs, *signature.user_outputs):
            raise CompileError(
                "a module can't take or give complex numbers; convert them inside the model, "
                "with torch.view_as_complex and torch.view_as_real"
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
