"""From an ONNX model to a module with one function, `main`."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import onnx

from variform.builder import TensorBuilder
from variform.builder.core import NeedsFixedShapesError, NotConstantError
from variform.dialects import cf, flow, func
from variform.errors import CompileError
from variform.format import encode_json
from variform.frontends.onnx.binding import Binding, output_kinds
from variform.frontends.onnx.expansion import Budget
from variform.frontends.onnx.files import LocatedModel, TensorReader, read_model
from variform.frontends.onnx.graphs import Scope, opsets_of
from variform.frontends.onnx.guesses import Guesses
from variform.frontends.onnx.labels import Labelled, description_of
from variform.frontends.onnx.metadata import declared_dims, interface_of, metadata_of
from variform.frontends.onnx.ops import standard_operators
from variform.frontends.onnx.ops.control import UNBUILT
from variform.frontends.onnx.signature import Shapes, Signature
from variform.frontends.onnx.table import OperatorTable
from variform.frontends.state import State, named_pairs
from variform.ir.attributes import StringAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Operation, Value
from variform.ir.diagnostics import Diagnostic, report
from variform.ir.locations import UNKNOWN, NameLocation
from variform.ir.traits import is_dead
from variform.ir.types import DYNAMIC
from variform.model_form import Form, NeedsFormError

# An installed package names an `OperatorTable` under this group of entry points.
PLUGIN_GROUP = "variform.onnx_operators"
_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_MOST_NODES_LISTED = 50
# Of importing one form, each time with other guesses.
_MOST_TRIES = 16


def import_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto | LocatedModel,
    shapes: Shapes | None = None,
    operators: OperatorTable | None = None,
    form: Form | None = None,
    state: State = None,
) -> ModuleOp:
    """`shapes` fixes dimensions, and `operators` adds to or replaces the standard lowerings.

    `state` says which inputs a stream will hold. The caller ties them.
    """
    table = _installed_operators() | (operators or OperatorTable())
    if isinstance(source, onnx.ModelProto):
        return _import_model(source, None, shapes or {}, table, form, state)
    if not isinstance(source, str | os.PathLike | LocatedModel):
        raise CompileError(f"expected a path or a ModelProto, not {type(source).__name__}")
    path = source.path if isinstance(source, LocatedModel) else Path(source)
    try:
        model = source.model if isinstance(source, LocatedModel) else read_model(path)
        return _import_model(model, path, shapes or {}, table, form, state)
    except NeedsFormError as error:
        error.args = (f"{path}: {error}",)
        raise
    except CompileError as error:
        raise CompileError(f"{path}: {error}") from error


@cache
def _installed_operators() -> OperatorTable:
    table = standard_operators()
    for plugin in sorted(entry_points(group=PLUGIN_GROUP), key=lambda plugin: plugin.name):
        table |= plugin.load()
    return table


def _import_model(
    model: onnx.ModelProto,
    path: Path | None,
    shapes: Shapes,
    operators: OperatorTable,
    form: Form | None,
    state: State,
) -> ModuleOp:
    graph = model.graph
    if not graph.output or not model.opset_import:
        lacking = "opsets" if graph.output else "graph outputs"
        raise CompileError(f"has no {lacking}: it is not a whole ONNX model")
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    opsets, reader = opsets_of(model.opset_import), TensorReader(path)
    Budget(model).foresee(graph.node, functions)
    metadata = metadata_of(model) | ({} if form is None else {"interface": interface_of(model)})

    held = named_pairs(state, *([port.name for port in n] for n in (graph.input, graph.output)))

    def new_scope(guesses: Guesses) -> Scope:
        builder = TensorBuilder(Builder(Block()))
        return Scope(builder, reader, operators, functions, opsets, Budget(model), guesses, held)

    scope = new_scope(Guesses(None))
    _refuse_unsupported(scope.unsupported(graph.node))
    if form is None:
        return _import_graph(graph, scope, shapes, None, metadata)
    errors: list[CompileError] = []
    pending = [form]
    while pending and len(errors) < _MOST_TRIES:
        tried = pending.pop()
        guesses = Guesses(dict(tried.facts))
        try:
            return _import_graph(graph, new_scope(guesses), shapes, tried, metadata)
        except NeedsFormError:
            raise
        except CompileError as error:
            errors.append(error)
        if tried is form and (shared := _shared_names(graph) - set(form.apart)):
            pending.append(form._replace(apart=(*form.apart, *shared)))
        # Each guess in turn is the first wrong one. The latest is the likeliest.
        made = list(guesses.doubtful.items())
        for position, (key, guess) in enumerate(made):
            pending.append(tried._replace(facts=(*tried.facts, *made[:position], (key, not guess))))
    raise errors[0]


def _shared_names(graph: onnx.GraphProto) -> set[str]:
    uses = Counter(size for value in graph.input for size in declared_dims(value.type) or ())
    return {name for name, count in uses.items() if isinstance(name, str) and count > 1}


def _import_graph(
    graph: onnx.GraphProto,
    scope: Scope,
    shapes: Shapes,
    form: Form | None,
    metadata: dict[str, Any],
) -> ModuleOp:
    try:
        binding = Binding(graph, shapes, form)
    except NeedsFixedShapesError as error:
        raise NeedsFormError(str(error), metadata=metadata) from None
    builder, block = scope.builder, scope.builder.ops.block
    for port in binding.ports:
        block.add_argument(port.type)
    builder.ops.location = location = NameLocation(f"graph {graph.name!r}")
    signature = Signature(builder, binding.ports)
    try:
        values = scope.run_with(graph, binding.values(builder, signature.arguments))
    except CompileError as error:
        raise _diagnosed(error, binding, block, metadata) from error.__cause__
    results = binding.results(signature, builder, graph, values)
    builder.ops.insert(func.ReturnOp([result.value for _, result in results]))
    main = func.FuncOp.from_block("main", block)
    main.location = location
    main.arg_attrs = tuple(port.attributes for port in binding.ports)
    main.res_attrs = tuple(port.attributes for port, _ in results)
    _erase_unused(main)
    if form is None:
        for check in main.find_all(cf.AssertOp):
            if UNBUILT in check.message:
                report(Diagnostic("warning", UNKNOWN, check.message))
    else:
        metadata = {**metadata, "in_parts": output_kinds(graph, values)}
    pairs = zip(graph.output, values, strict=True)
    if labels := {out.name: description_of(x) for out, x in pairs if isinstance(x, Labelled)}:
        metadata = {**metadata, "labels": labels}
    module = ModuleOp.empty()
    module.attributes[flow.METADATA] = StringAttr(encode_json(metadata).decode())
    module.body.insert(main)
    return module


def _erase_unused(main: func.FuncOp) -> None:
    ops = main.walk()
    kept = set(ops)
    # A region that was given up half built still uses values from around it.
    for value in (value for op in ops for value in _defined_by(op)):
        for user in [user for user in value.users if user not in kept]:
            user.drop_references()
    for op in reversed(ops):
        if op.block is not None and is_dead(op):
            op.erase()


def _defined_by(op: Operation) -> list[Value]:
    blocks = (block for region in op.regions for block in region.blocks)
    return [*op.results, *(argument for block in blocks for argument in block.arguments)]


def _diagnosed(
    error: CompileError, binding: Binding, entry: Block, metadata: dict[str, Any]
) -> CompileError:
    """Says which inputs to fix, if that may help. Shapes come first, because they vary less."""
    cause = error.__cause__
    if isinstance(cause, NeedsFixedShapesError):
        return NeedsFormError(str(error), binding.owners, metadata=metadata)
    if not isinstance(cause, NotConstantError):
        return error
    sources = _sources(cause.value)
    rows = zip(binding.owners, binding.ports, entry.arguments, strict=True)
    behind = [(name, port) for name, port, argument in rows if argument in sources]
    if not behind:
        return error
    names = list(dict.fromkeys(name for name, _ in behind))
    message = f"{error}, but depends on input {', '.join(map(repr, names))}"
    if unsized := [name for name, port in behind if DYNAMIC in port.type.shape]:
        return NeedsFormError(message, shapes=unsized, metadata=metadata)
    return NeedsFormError(message, values=names, metadata=metadata)


def _refuse_unsupported(nodes: Sequence[str]) -> None:
    if any(f"({_BLOCKED_DOMAIN}." in node for node in nodes):
        raise CompileError(
            f"has {_BLOCKED_DOMAIN} operators, which ONNX Runtime laid out for one kind of CPU; "
            "use the original model, or one saved at ORT_ENABLE_EXTENDED"
        )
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


def _sources(value: Value) -> set[Value]:
    """All that a value is computed from."""
    seen, pending = {value}, [value]
    while pending:
        producer = pending.pop().producer
        for op in producer.walk() if producer else ():
            pending += set(op.operands) - seen
            seen.update(op.operands)
    return seen
