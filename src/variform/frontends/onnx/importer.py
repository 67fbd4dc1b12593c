"""From an ONNX model to a module with one function, `main`."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import onnx

from variform.builder import TensorBuilder
from variform.builder.core import NeedsFixedShapesError, NotConstantError
from variform.dialects import flow, func
from variform.errors import CompileError
from variform.format import encode_json
from variform.frontends.onnx.expansion import Budget
from variform.frontends.onnx.files import LocatedModel, TensorReader, read_model
from variform.frontends.onnx.graphs import Scope, free_inputs, opsets_of
from variform.frontends.onnx.metadata import metadata_of
from variform.frontends.onnx.ops import standard_operators
from variform.frontends.onnx.signature import Port, Shapes, Signature, input_ports
from variform.frontends.onnx.table import OperatorTable
from variform.ir.attributes import StringAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Value
from variform.ir.locations import NameLocation
from variform.ir.traits import is_dead

# An installed package names an `OperatorTable` under this group of entry points.
PLUGIN_GROUP = "variform.onnx_operators"
_MOST_NODES_LISTED = 50


class NeedsConstantInputsError(CompileError):
    """The model would compile if the inputs named in `inputs` were constants."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = tuple(inputs)


def import_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto | LocatedModel,
    shapes: Shapes | None = None,
    operators: OperatorTable | None = None,
) -> ModuleOp:
    """`shapes` fixes dimensions, and `operators` adds to or replaces the standard lowerings."""
    table = _installed_operators() | (operators or OperatorTable())
    if isinstance(source, onnx.ModelProto):
        return _import_model(source, None, shapes or {}, table)
    if not isinstance(source, str | os.PathLike | LocatedModel):
        raise CompileError(f"expected a path or a ModelProto, not {type(source).__name__}")
    path = source.path if isinstance(source, LocatedModel) else Path(source)
    try:
        model = source.model if isinstance(source, LocatedModel) else read_model(path)
        return _import_model(model, path, shapes or {}, table)
    except CompileError as error:
        raise CompileError(f"{path}: {error}") from error


@cache
def _installed_operators() -> OperatorTable:
    table = standard_operators()
    for plugin in sorted(entry_points(group=PLUGIN_GROUP), key=lambda plugin: plugin.name):
        table |= plugin.load()
    return table


def _import_model(
    model: onnx.ModelProto, path: Path | None, shapes: Shapes, operators: OperatorTable
) -> ModuleOp:
    graph = model.graph
    if not graph.output or not model.opset_import:
        lacking = "opsets" if graph.output else "graph outputs"
        raise CompileError(f"has no {lacking}: it is not a whole ONNX model")
    ports = input_ports(free_inputs(graph), shapes)
    block = Block(port.type for port in ports)
    builder = TensorBuilder(Builder(block))
    builder.ops.location = location = NameLocation(f"graph {graph.name!r}")
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    opsets, budget = opsets_of(model.opset_import), Budget(model)
    budget.foresee(graph.node, functions)
    scope = Scope(builder, TensorReader(path), operators, functions, opsets, budget)
    _refuse_unsupported(scope.unsupported(graph.node))
    signature = Signature(builder, ports)
    try:
        results = scope.run_graph(graph, signature.arguments)
    except CompileError as error:
        cause = error.__cause__
        if isinstance(cause, NotConstantError) and (
            names := _inputs_behind(cause.value, ports, block)
        ):
            message = f"{error}, but depends on input {', '.join(map(repr, names))}"
            raise NeedsConstantInputsError(message, names) from None
        if isinstance(cause, NeedsFixedShapesError):
            raise NeedsFixedShapesError(str(error)) from None
        raise
    outputs = list(map(signature.output_port, graph.output, results))
    builder.ops.insert(func.ReturnOp([result.value for result in results]))
    main = func.FuncOp.from_block("main", block)
    main.location = location
    main.arg_attrs = tuple(port.attributes for port in ports)
    main.res_attrs = tuple(port.attributes for port in outputs)
    for op in reversed(main.walk()):
        if op.block is not None and is_dead(op):
            op.erase()
    module = ModuleOp.empty()
    module.attributes[flow.METADATA] = StringAttr(encode_json(metadata_of(model)).decode())
    module.body.insert(main)
    return module


def _refuse_unsupported(nodes: Sequence[str]) -> None:
    if len(nodes) == 1:
        raise CompileError(f"{nodes[0]} is not supported")
    if nodes:
        # Every kind of operator is shown before any is shown twice.
        firsts = {node.rpartition("(")[2]: node for node in reversed(nodes)}
        shown = {*firsts.values(), *nodes[:_MOST_NODES_LISTED]}
        lines = [node for node in nodes if node in shown]
        if len(lines) < len(nodes):
            lines.append(f"and {len(nodes) - len(lines)} more of the same operators")
        raise CompileError("\n  ".join([f"{len(nodes)} nodes are not supported:", *lines]))


def _inputs_behind(value: Value, ports: Sequence[Port], entry: Block) -> list[str]:
    """The inputs that a value is computed from."""
    seen, pending = {value}, [value]
    while pending:
        producer = pending.pop().producer
        for op in producer.walk() if producer else ():
            pending += set(op.operands) - seen
            seen.update(op.operands)
    return [port.name for port, given in zip(ports, entry.arguments, strict=True) if given in seen]
