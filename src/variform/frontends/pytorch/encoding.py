"""Writing a call in a traced graph as a node for one of our own lowerings; see `aten.calls`."""

import json
import math
import operator
from typing import Any

import torch
from onnxscript import ir
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node
from torch.onnx._internal.exporter import _core
from torch.utils._pytree import tree_leaves

from variform.errors import CompileError
from variform.frontends.pytorch import aten, views
from variform.frontends.pytorch.aten.calls import DOMAIN

_PYTHON_NAMES = {
    operator.and_: "bitwise_and",
    operator.floordiv: "floor_divide",
    operator.lshift: "bitwise_left_shift",
    operator.mod: "remainder",
    operator.or_: "bitwise_or",
    operator.pos: "alias",
    operator.rshift: "bitwise_right_shift",
    operator.truediv: "div",
    operator.xor: "bitwise_xor",
    torch._sym_sqrt: "sqrt",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch.sym_not: "logical_not",
    **{
        getattr(module, name): name
        for module, names in (
            (
                operator,
                ("abs", "add", "eq", "ge", "gt", "le", "lt", "mul", "ne", "neg", "pow", "sub"),
            ),
            (math, ("ceil", "floor", "trunc")),
            (torch, ("sym_float", "sym_ite", "sym_sum")),
        )
        for name in names
    },
    round: "round",
}
# The lowering is told the result's type, and has no use for these.
_PLACING = {"dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format"}
_PLACING |= {"non_blocking", "generator", "requires_grad"}
# These take complex numbers as they are held, in pairs.
_ON_PAIRS = {"complex", "sym_size.int", "view_as_complex", "view_as_real"}
_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


def lowered_name(target: Any) -> str | None:
    """The name under which we have a lowering for an operator."""
    if not isinstance(target, torch._ops.OpOverload):
        return _PYTHON_NAMES.get(target)
    full = str(target).removeprefix("aten.")
    names = () if target._schema.is_mutable else (full, full.rpartition(".")[0])
    return next((name for name in names if aten.OPERATORS.find(DOMAIN, name, 1)), None)


def is_complex(value: Any) -> bool:
    value = value.meta.get("val") if isinstance(value, Node) else value
    leaves = tree_leaves(value)
    return any(isinstance(x, complex) or (torch.is_tensor(x) and x.is_complex()) for x in leaves)


def has_complex(node: Node) -> bool:
    return any(map(is_complex, [node, *tree_leaves((node.args, node.kwargs))]))


def can_encode(node: Node) -> bool:
    name = lowered_name(node.target)
    if name is None or name in _ON_PAIRS or not has_complex(node):
        return name is not None
    # Both parts go through the same lowering, so a real operand would count twice.
    operands = [each for each in tree_leaves(node.args[0]) if isinstance(each, Node)]
    operands += [
        each for each in node.all_input_nodes if dtype_of(each.meta["val"]).is_floating_point
    ]
    return name in aten.LINEAR and is_complex(node) and all(map(is_complex, operands))


def dtype_of(value: Any) -> torch.dtype:
    if isinstance(value, torch.Tensor):
        return value.dtype
    if isinstance(value, bool | torch.SymBool):
        return torch.bool
    return torch.float64 if isinstance(value, float | torch.SymFloat) else torch.int64


def _arguments(node: Node) -> tuple[list[tuple[Any, bool]], dict[str, tuple[Any, bool]]]:
    """Each argument, with defaults filled in, and whether its numbers are sizes."""
    if not hasattr(node.target, "_schema"):
        return [(each, False) for each in node.args], {}
    args, kwargs = [], {}
    for position, parameter in enumerate(node.target._schema.arguments):
        given = node.args[position : position + 1]
        value = given[0] if given else node.kwargs.get(parameter.name, parameter.default_value)
        entry = value, "int" in str(parameter.type)
        if parameter.name in _PLACING:
            continue
        if parameter.kwarg_only:
            kwargs[parameter.name] = entry
        else:
            args.append(entry)
    return args, kwargs


def _on_storage(node: Node, args: list[tuple[Any, bool]]) -> list[tuple[Any, bool]]:
    """The arguments of `as_strided`, in terms of the tensor that owns the memory."""
    (source, _), shape, strides, (offset, _) = args
    base = views.base_of(source)
    whole = base.meta["val"]
    offset = source.meta["val"].storage_offset() if offset is None else offset
    has_offsets = not any(isinstance(n, torch.SymInt) for n in (offset, whole.storage_offset()))
    if not has_offsets or not views.is_dense(whole) or whole.dtype != source.meta["val"].dtype:
        raise CompileError("as_strided needs a tensor with no gaps in it, at a fixed offset")
    layout = (offset, views.memory_order(whole), whole.storage_offset())
    return [(base, False), shape, strides, *((each, True) for each in layout)]


def _common_dtype(node: Node) -> torch.dtype:
    values = [each.meta["val"] if isinstance(each, Node) else each for each in node.args[:2]]
    operands = [each for each in values if isinstance(each, (torch.Tensor, *_NUMBERS))]
    if not any(map(torch.is_tensor, operands)):
        return torch.float64 if torch.float64 in map(dtype_of, operands) else torch.int64
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def encode(node: Node) -> None:
    name = lowered_name(node.target)
    args, kwargs = _arguments(node)
    if name == "as_strided":
        args = _on_storage(node, args)
    if node.target in (math.ceil, math.floor, math.trunc, round):
        name, args = "whole_number", [(name, False), *args]
    by_parts, inputs = name not in _ON_PAIRS and is_complex(node), []

    def written(value: Any, is_size: bool) -> Any:
        if isinstance(value, list | tuple):
            return [written(each, is_size) for each in value]
        if not isinstance(value, Node):
            return value
        inputs.append(value)
        kind = "size" if is_size else "complex" if by_parts and is_complex(value) else "tensor"
        return {"as": kind, "input": len(inputs) - 1}

    results = [each for each in tree_leaves(node.meta.get("val")) if each is not None]
    dtype = dtype_of(results[0]).to_real() if results else torch.bool
    compares = dtype == torch.bool or name == "searchsorted.Tensor"
    record = {
        "args": [written(*each) for each in args],
        "kwargs": {key: written(*each) for key, each in kwargs.items()},
        "dtype": onnx_code(dtype),
        "common": onnx_code(_common_dtype(node) if compares else dtype),
    }
    count = len(results) if isinstance(node.meta.get("val"), list | tuple) or not results else None
    node.target, node.kwargs = emit, {}
    node.args = (name, json.dumps(record), by_parts, count, *inputs)


def encode_empty(node: Node) -> None:
    """For a result of a fixed shape with no elements, whatever the operator."""
    example = node.meta["val"]
    code = onnx_code(example.dtype.to_real())
    shape = [*example.shape, *[2] * example.is_complex()]
    record = {"args": [shape, 0], "kwargs": {}, "dtype": code, "common": code}
    node.target, node.args, node.kwargs = emit, ("full", json.dumps(record), False, None), {}


def onnx_code(dtype: torch.dtype) -> int:
    return int(_core.torch_dtype_to_onnx_dtype(dtype))


def emit(name: str, call: str, by_parts: bool, count: int | None, *inputs: Any) -> Any:
    """What the exporter runs for an encoded call. It has one result, or a list of `count`."""
    attributes = [ir.AttrString("call", call), ir.AttrInt64("by_parts", by_parts)]
    node = ir.Node(DOMAIN, name, inputs, attributes, num_outputs=1 if count is None else count)
    _core.current_tracer.nodes.append(node)
    return node.outputs[0] if count is None else node.outputs
