"""Operators of opset 6 and below, as functions of the oldest opset that the lowerings know."""

from collections.abc import Sequence

import onnx
from onnx import helper, version_converter

from variform.builder import Tensor
from variform.errors import CompileError
from variform.frontends.onnx import schemas
from variform.frontends.onnx.schemas import OLDEST_OPSET

_OPSETS = [helper.make_opsetid("", OLDEST_OPSET)]
# ONNX's converter refuses these with an axis or a named size, and misreads PRelu's slope.
_BROADCASTING = frozenset(
    [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "And",
        "Or",
        "Xor",
        "Equal",
        "Greater",
        "Less",
        "Gemm",
        "PRelu",
    ]
)


def is_old(schema: onnx.defs.OpSchema | None, opset: int) -> bool:
    if schema is None or schema.domain or opset >= OLDEST_OPSET:
        return False
    return not schemas.has_known_meaning(schema.name, opset)


def converted(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto:
    """One node at a time, so that the converter sees its inputs' shapes, and no weights."""
    if node.op_type in _BROADCASTING:
        nodes = _with_broadcasting(node, [x.rank for x in inputs if x is not None])
    elif node.op_type == "Cast":
        # The converter has no step from a type's name to its code.
        code = onnx.TensorProto.DataType.Value(node.attribute[0].s.decode().upper())
        nodes = [helper.make_node("Cast", node.input, node.output, to=code)]
    else:
        nodes = _through_the_converter(node, opset, inputs)
    return helper.make_function("", node.op_type, node.input, node.output, nodes, _OPSETS)


def _through_the_converter(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Tensor | None]
) -> list[onnx.NodeProto]:
    pairs = zip(node.input, inputs, strict=True)
    declared = [helper.make_value_info(name, schemas.type_of(x)) for name, x in pairs if name]
    results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, results),
        opset_imports=[helper.make_opsetid("", opset)],
    )
    try:
        graph = version_converter.convert_version(model, OLDEST_OPSET).graph
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        reason = str(error).rpartition("failed: ")[2]
        raise CompileError(f"ONNX can't convert it to opset {OLDEST_OPSET}: {reason}") from None
    constants = [helper.make_node("Constant", [], [x.name], value=x) for x in graph.initializer]
    return [*constants, *graph.node]


def _with_broadcasting(node: onnx.NodeProto, ranks: Sequence[int]) -> list[onnx.NodeProto]:
    """The second input's axes began at `axis` of the first's. Now they end at its last."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes.pop("consumed_inputs", None)
    is_broadcast, axis = attributes.pop("broadcast", 0), attributes.pop("axis", None)
    if node.op_type == "PRelu" and ranks[1] == 1 < ranks[0]:
        is_broadcast, axis = True, 1
    inputs, nodes = list(node.input), []
    if is_broadcast and axis is not None:
        added = ranks[0] - ranks[1] - axis % max(ranks[0], 1)
        if added > 0:
            inputs[1], axes = f"{node.output[0]} operand", range(ranks[1], ranks[1] + added)
            nodes.append(helper.make_node("Unsqueeze", node.input[1:2], inputs[1:2], axes=axes))
    return [*nodes, helper.make_node(node.op_type, inputs, node.output, **attributes)]
