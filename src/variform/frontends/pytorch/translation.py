"""From a traced and decomposed graph to ONNX, through the walk of torch's exporter."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from textwrap import shorten
from typing import Any

import torch
from onnxscript import ir
from torch.fx import GraphModule, Node
from torch.onnx._internal.exporter import _constants, _core, _ir_passes, _registration

from variform.errors import CompileError
from variform.frontends.pytorch import encoding

aten = torch.ops.aten

# Of PyTorch's own operators, the exporter translates only these: it gets many others wrong.
BORROWED = frozenset(
    {
        aten._fft_c2c.default,
        aten._fft_r2c.default,
        aten._grouped_mm.default,
        aten.col2im.default,
        aten.fake_quantize_per_channel_affine.default,
        aten.fake_quantize_per_tensor_affine.default,
        aten.fake_quantize_per_tensor_affine.tensor_qparams,
        aten.gru.input,
        aten.lstm.input,
    }
)
_SKIPPED_CHECKS = frozenset(
    {
        aten._assert_async.default,
        aten._assert_async.msg,
        aten._assert_tensor_metadata.default,
        aten.sym_constrain_range.default,
        aten.sym_constrain_range_for_size.default,
    }
)
_MESSAGE_WIDTH = 240


@cache
def _registry() -> Any:
    registry = _registration.ONNXRegistry.from_torchlib()
    for is_complex in (False, True):
        registry.register_op(encoding.emit, encoding.emit, is_complex)
    return registry


def is_borrowed(target: Any) -> bool:
    if getattr(target, "namespace", None) in ("aten", "prims"):
        return target in BORROWED
    return bool(_registry().is_registered(target))


def translate(module: GraphModule) -> ir.Model:
    """The model's inputs and outputs are the graph's. The graph is used up."""
    graphs = [each.graph for each in module.modules()]
    for owner in module.modules():
        for node in owner.graph.find_nodes(op="get_attr"):
            node.meta["val"] = getattr(owner, node.target)
    for graph in graphs:
        _prune(graph)
    _refuse_unsupported([node for graph in graphs for node in _calls(graph)])
    for graph in graphs:
        # From the end, because a call may look at those before it.
        for node in reversed(list(_calls(graph))):
            if encoding.can_encode(node):
                encoding.encode(node)
        for node in graph.nodes:
            node.meta["val"] = _as_declared(node.meta.get("val"))
    main = ir.Graph([], [], nodes=[], name="main_graph")
    model = ir.Model(main, ir_version=_constants.ONNX_IR_VERSION, producer_name="pytorch")
    model.producer_version = torch.__version__
    model.opset_imports[""] = _constants.TORCHLIB_OPSET
    _translate_into(main, module, model, "graph")
    _ir_passes.add_opset_imports(model)
    for value in main.inputs:
        # A symbol may have come to stand for one number.
        value.shape = ir.Shape([int(str(n)) if str(n).isdecimal() else n for n in value.shape])
    return model


def _translate_into(target: Any, module: GraphModule, model: ir.Model, name: str) -> None:
    functions = {}
    for key, child in module.named_children():
        body = ir.Graph([], [], nodes=[], opset_imports={"": _constants.TORCHLIB_OPSET})
        function = ir.Function(
            _constants.LOCAL_FUNCTION_DOMAIN, f"{name}.{key}", graph=body, attributes=()
        )
        functions[key] = model.functions[function.identifier()] = function
        _translate_into(function, child, model, function.name)
    _core._translate_fx_graph(
        module.graph,
        model,
        graph_like=target,
        owned_graphs=functions,
        lower="at_conversion",
        registry=_registry(),
    )


def _calls(graph: torch.fx.Graph) -> Iterator[Node]:
    ignored = (operator.getitem, encoding.emit)
    return (n for n in graph.nodes if n.op == "call_function" and n.target not in ignored)


def _prune(graph: torch.fx.Graph) -> None:
    """Leaves out all that nothing depends on, and spares the lowerings most empty tensors."""
    for node in reversed(graph.nodes):
        if node.op != "call_function":
            continue
        example = node.meta.get("val")
        is_check = node.target is aten._assert_scalar.default and not _is_about_memory(node)
        if node.target in _SKIPPED_CHECKS or not (node.users or is_check):
            if not node.users:
                graph.erase_node(node)
        elif _is_always_empty(example):
            encoding.encode_empty(node)


def _is_about_memory(number: Node) -> bool:
    """Whether a number comes from strides or offsets, which our tensors lack."""
    if number.target in (aten.sym_storage_offset.default, aten.sym_stride.int):
        return True
    inputs = number.all_input_nodes
    return any(_is_about_memory(x) for x in inputs if not torch.is_tensor(x.meta.get("val")))


def _is_always_empty(example: Any) -> bool:
    if not torch.is_tensor(example) or example.layout != torch.strided:
        return False
    return all(isinstance(n, int) for n in example.shape) and 0 in example.shape


def _as_declared(example: Any) -> Any:
    """The exporter would take Python's floats for 32-bit ones."""
    if isinstance(example, float | torch.SymFloat):
        return torch.empty((), dtype=torch.float64, device="meta")
    return [] if example is None else example


def _refuse_unsupported(nodes: list[Node]) -> None:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for node in nodes:
        example = node.meta.get("val")
        if torch.is_tensor(example) and example.dtype == torch.complex32:
            raise CompileError("complex numbers of 16-bit parts are not supported")
        if not encoding.can_encode(node) and not is_borrowed(node.target):
            name = str(getattr(node.target, "_overloadpacket", None) or node.target)
            path, _ = [("", None), *node.meta.get("nn_module_stack", {}).values()][-1]
            is_lowered = encoding.lowered_name(node.target)
            places[f"{name} of complex numbers" if is_lowered else name][path] = None
    lines = []
    for name, paths in places.items():
        where = ", ".join(filter(None, paths))
        line = f"{name} is not supported" + (f"; it is used in {where}" if where else "")
        lines.append(shorten(line, _MESSAGE_WIDTH, placeholder=" and more"))
    if lines:
        raise CompileError("\n  ".join(lines))
