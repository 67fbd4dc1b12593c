"""What a miss in the cache of modules does: it changes the model as asked, and compiles it."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import onnx

from variform import compiler
from variform.adapters.changes import Changes
from variform.compiler.progress import progress_if_slow
from variform.errors import CompileError, UnreadableModelError
from variform.files import suffix_of
from variform.format import Module
from variform.frontends.onnx.files import LocatedModel, parse_model, read_model
from variform.frontends.onnx.metadata import external_files
from variform.frontends.onnx.ordering import all_nodes
from variform.model_form import Formed

# Such an operator counts as this many others in the estimate of a model's work.
_HEAVY = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "Loop", "Scan")
_HEAVY_WORK = 50


def build_module(
    source: Path | bytes, changes: Changes, targets: str | None
) -> tuple[Module, dict[str, Any]]:
    """The module, and JSON data about the model."""
    with progress_if_slow(source.name if isinstance(source, Path) else "a model") as progress:
        options = compiler.Options(targets, progress=progress)
        if isinstance(source, Path) and suffix_of(source) in (".mlir", ".pt2"):
            if changes.constants:
                raise CompileError(f"{source}: only an ONNX model has initializers to replace")
            origin: dict[str, Any] = {"external": [], "work": []}
            return compiler.compile(source, changes.sizes, options), origin
        model = _read(source)
        _apply(changes, model.graph)
        origin = {"external": external_files(model), "work": _work_by_outputs(model.graph)}
        located = LocatedModel(model, source) if isinstance(source, Path) else model
        return compiler.compile(Formed(located, changes.form), None, options), origin


def _read(source: Path | bytes) -> onnx.ModelProto:
    try:
        return parse_model(source) if isinstance(source, bytes) else read_model(source)
    except CompileError as error:
        subject = "the model" if isinstance(source, bytes) else f"{source}:"
        raise UnreadableModelError(f"{subject} {error}") from None


def _apply(changes: Changes, graph: onnx.GraphProto) -> None:
    for value in graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param in changes.sizes:
                dimension.dim_value = changes.sizes[dimension.dim_param]
            if dimension.denotation.lower() in changes.denoted_sizes:
                dimension.dim_value = changes.denoted_sizes[dimension.denotation.lower()]
    known = {each.name for each in graph.input} | {each.name for each in graph.initializer}
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name in changes.constants:
            del graph.initializer[position]
    for name, array in changes.constants.items():
        if name in known:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for position in reversed(range(len(graph.output))):
        if changes.outputs and graph.output[position].name not in changes.outputs:
            del graph.output[position]


def _work_by_outputs(graph: onnx.GraphProto) -> list[tuple[int, int]]:
    """Sets of outputs, as bits, each with a rough measure of the work that just those need."""
    users: defaultdict[str, int] = defaultdict(int)
    for position, output in enumerate(graph.output):
        users[output.name] |= 1 << position
    work: Counter[int] = Counter()
    for node in reversed(graph.node):
        outputs = 0
        for name in filter(None, node.output):
            outputs |= users[name]
        for inner in all_nodes([node]):
            work[outputs] += _HEAVY_WORK if any(map(inner.op_type.__contains__, _HEAVY)) else 1
            for name in inner.input:
                users[name] |= outputs
    return sorted(item for item in work.items() if item[0])
