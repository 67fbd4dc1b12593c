"""Importing the nodes of a graph or a function, one after another."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from variform.builder import Tensor, TensorBuilder
from variform.builder.dtypes import FLOAT32, HALVES
from variform.errors import CompileError
from variform.frontends.onnx import old_opsets, schemas
from variform.frontends.onnx.containers import AnyValue
from variform.frontends.onnx.expansion import DEEPEST_NESTING, Budget, FunctionKey
from variform.frontends.onnx.files import TensorReader
from variform.frontends.onnx.guesses import Guesses
from variform.frontends.onnx.labels import Labelled, Strings, lower_labelled, refusal
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ordering import all_nodes, in_order, node_name
from variform.frontends.onnx.table import ML, Operator, OperatorTable
from variform.ir.diagnostics import IRError
from variform.ir.locations import NameLocation


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _describe(node: onnx.NodeProto, opset: int) -> str:
    op_type = f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type
    return f"node {node_name(node)!r} ({op_type}, opset {opset})"


@dataclass(frozen=True)
class Scope:
    """The names that the nodes of one graph or function see."""

    builder: TensorBuilder
    reader: TensorReader
    operators: OperatorTable
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    opsets: Mapping[str, int]
    budget: Budget
    guesses: Guesses
    # The names of the inputs that a stream holds.
    state: Collection[str] = ()
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    # What the graph or function says about its values; it needn't say anything.
    declared_ranks: Mapping[str, int] = field(default_factory=dict)
    # In a function, the attributes of the call.
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    # False in a body that ONNX supplies, whose ops take the location of the user's node.
    names_nodes: bool = True
    # The nodes whose graphs or functions lead here.
    path: tuple[str, ...] = ()

    def nested(self, step: str, **changes: Any) -> Scope:
        if len(self.path) >= DEEPEST_NESTING:
            raise CompileError(f"graphs and functions nest over {DEEPEST_NESTING} deep")
        changes.setdefault("values", self.values.new_child())
        return replace(self, path=(*self.path, step), **changes)

    def unsupported(self, nodes: Iterable[onnx.NodeProto]) -> list[str]:
        """The nodes that have no lowering: among these, inside them, and in what they call."""
        found = []
        pending, seen = [(self, nodes)], set()
        while pending:
            scope, nodes = pending.pop()
            for node in all_nodes(nodes):
                key = (node.domain, node.op_type, node.overload)
                if key not in self.functions:
                    if not scope._operator(node) and not scope._has_body(node):
                        found.append(_describe(node, scope._opset(node)))
                elif key not in seen:
                    seen.add(key)
                    function = self.functions[key]
                    opsets = {**scope.opsets, **opsets_of(function.opset_import)}
                    pending.append((replace(scope, opsets=opsets), function.node))
        return found

    def run_graph(self, graph: onnx.GraphProto, inputs: Sequence[Any]) -> list[Any]:
        """`inputs` are for the graph's inputs that have no initializer."""
        names = [value.name for value in free_inputs(graph)]
        if len(names) != len(inputs):
            raise CompileError(f"graph {graph.name!r} takes {len(names)} inputs, not {len(inputs)}")
        outputs = self.run_with(graph, dict(zip(names, inputs, strict=True)))
        for output in outputs:
            if isinstance(output, Labelled):
                raise refusal(output, "as the output of a branch or a loop")
        return outputs

    def run_with(self, graph: onnx.GraphProto, inputs: Mapping[str, Any]) -> list[Any]:
        """An input takes the place of an initializer of its name."""
        for tensor in graph.initializer:
            if tensor.data_type == onnx.TensorProto.STRING:
                self.values[tensor.name] = Strings.of(self.builder, tensor)
            else:
                self.values[tensor.name] = self.builder.constant(self.reader.read(tensor))
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = self.builder.constant(self.reader.read_sparse(sparse))
        self.values.update(inputs)
        declared = _ranks_of([*graph.value_info, *graph.output])
        replace(self, declared_ranks=declared)._run_nodes(graph.node)
        for output in graph.output:
            if self.values.get(output.name) is None:
                raise CompileError(f"nothing defines output {output.name!r}")
        return [self.values[output.name] for output in graph.output]

    def lower(self, node: Node, inputs: list[Any]) -> list[Any]:
        """The outputs of a standard operator that another lowering is written in terms of."""
        operator = self.operators.find("", node.op_type, node.opset)
        assert operator is not None
        return _lower(operator, node, inputs, is_checked=True)

    def expand(self, node: Node, inputs: Sequence[Tensor | None]) -> list[Any]:
        schema = self._schema(node.proto)
        if schema is None or not self._has_body(node.proto):
            raise CompileError("is not supported")
        bound = onnx.NodeProto(
            op_type=node.op_type,
            input=[f"input{i}" if each is not None else "" for i, each in enumerate(inputs)],
            output=node.proto.output,
        )
        for name, attribute in node.attributes.items():
            bound.attribute.append(attribute)
            bound.attribute[-1].name = name
        if old_opsets.is_old(schema, node.opset):
            body = old_opsets.converted(bound, node.opset, inputs)
        else:
            body = schemas.function_body(schema, bound, node.opset, inputs)
        return self._call(body, node, inputs, names_nodes=False)

    def _call(
        self, function: onnx.FunctionProto, node: Node, inputs: Sequence[Any], names_nodes: bool
    ) -> list[Any]:
        values: dict[str, Any] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        inner = self.nested(
            str(node.proto.output),
            values=ChainMap(values),
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            arguments={**{each.name: each for each in function.attribute_proto}, **node.attributes},
            declared_ranks=_ranks_of(function.value_info),
            names_nodes=names_nodes,
        )
        inner._run_nodes(function.node)
        return [inner.values.get(name) for name in function.output]

    def _opset(self, node: onnx.NodeProto) -> int:
        return self.opsets.get(_domain(node.domain), 0)

    def _schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        return schemas.find_schema(_domain(node.domain), node.op_type, self._opset(node))

    def _has_body(self, node: onnx.NodeProto) -> bool:
        schema = self._schema(node)
        return schemas.has_body(schema) or old_opsets.is_old(schema, self._opset(node))

    def _operator(self, node: onnx.NodeProto) -> Operator | None:
        domain, opset = _domain(node.domain), self._opset(node)
        if not domain and not schemas.has_known_meaning(node.op_type, opset):
            return None
        if domain == ML and opset > schemas.NEWEST_ML_OPSET:
            return None
        return self.operators.find(domain, node.op_type, opset)

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto]) -> None:
        ops = self.builder.ops
        outer = ops.location
        if self.names_nodes:
            self.budget.spend(len(nodes))
        for proto in in_order(nodes, self.values):
            if self.names_nodes:
                ops.location = NameLocation(_describe(proto, self._opset(proto)))
            try:
                self._run_node(proto)
            except IRError:
                raise
            except CompileError as error:
                raise IRError(ops.location, str(error)) from error
            except (ValueError, IndexError, ArithmeticError) as error:
                message = f"its attributes and inputs don't fit together ({error})"
                raise IRError(ops.location, message) from error
        ops.location = outer

    def _run_node(self, proto: onnx.NodeProto) -> None:
        inputs = [self.values[name] if name else None for name in proto.input]
        function = self.functions.get((proto.domain, proto.op_type, proto.overload))
        schema = self._schema(proto) if function is None else None
        attributes = dict(schemas.default_attributes(schema)) if schema else {}
        for attribute in proto.attribute:
            reference = attribute.ref_attr_name
            if not reference or reference in self.arguments:
                attributes[attribute.name] = self.arguments[reference] if reference else attribute
        node = Node(proto, self._opset(proto), attributes, self)

        def lower(inputs: list[Any]) -> list[Any]:
            if schema and self.names_nodes:
                schemas.check_node(schema, proto, inputs)
            if operator := self._operator(proto):
                return _lower(operator, node, inputs, is_checked=schema is not None)
            return self.expand(node, inputs)

        if function is not None:
            outputs = self._call(function, node, inputs, self.names_nodes)
        elif any(isinstance(each, Labelled) for each in inputs):
            outputs = lower_labelled(proto, inputs, lower)
        else:
            outputs = lower(inputs)
        for position, name in enumerate(proto.output):
            if name and (position >= len(outputs) or outputs[position] is None):
                raise CompileError(f"can't give output {name!r}")
            if name:
                self.values[name] = outputs[position]


def free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """An input with an initializer is a constant."""
    constants = {tensor.name for tensor in graph.initializer}
    constants.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in constants]


def _ranks_of(values: Iterable[onnx.ValueInfoProto]) -> dict[str, int]:
    types = ((value.name, value.type.tensor_type) for value in values)
    return {name: len(type.shape.dim) for name, type in types if type.HasField("shape")}


def _lower(operator: Operator, node: Node, inputs: list[Any], is_checked: bool) -> list[Any]:
    while inputs and inputs[-1] is None:
        inputs.pop()
    if not is_checked and operator.declaration:
        operator.declaration.check_attributes(node.attributes)
        inputs, is_checked = operator.declaration.arguments(inputs), True
    if not is_checked:
        _check_arguments(operator, inputs)
    narrow = None
    if operator.widen:
        narrow = inputs[0].dtype if inputs and inputs[0].dtype in HALVES else None
        inputs = [None if each is None else each.widened() for each in inputs]
    result = operator.lower(node, *inputs)
    if not is_checked:
        _check_attributes(node)
    outputs: list[Any] = [result] if isinstance(result, AnyValue | Labelled) else list(result)
    if narrow is None:
        return outputs
    return [x.astype(narrow) if x is not None and x.dtype == FLOAT32 else x for x in outputs]


def _check_arguments(operator: Operator, inputs: Sequence[Any]) -> None:
    """An operator with no schema takes what its lowering takes."""
    signature = inspect.signature(operator.lower)
    try:
        _, *arguments = signature.bind(None, *inputs).arguments.items()
    except TypeError:
        raise CompileError(f"can't take {len(inputs)} inputs") from None
    for name, argument in arguments:
        if argument is None and signature.parameters[name].default is inspect.Parameter.empty:
            raise CompileError(f"needs input {name!r}")


def _check_attributes(node: Node) -> None:
    """Without a schema, an attribute that the lowering never read may be one that matters."""
    for name, attribute in node.attributes.items():
        is_off = onnx.helper.get_attribute_value(attribute) in (0, b"", b"NONE", [])
        if name not in node.attributes_read and not is_off:
            raise CompileError(f"attribute {name!r} is not supported")
