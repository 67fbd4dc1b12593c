"""From a functional graph of `torch.compile`, whose tensors are still fake, to ONNX."""

from typing import Any

import torch
from onnxscript import ir
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from variform.frontends.pytorch.decompositions import decompositions
from variform.frontends.pytorch.exported import Exported
from variform.frontends.pytorch.exporter import tracing
from variform.frontends.pytorch.translation import translate


def export_graph(module: GraphModule) -> tuple[Exported, list[int]]:
    """The model, and which of the graph's inputs it takes."""
    examples = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    with tracing():
        with TracingContext.get().fake_mode, enable_python_dispatcher():
            traced = make_fx(PropagateUnbackedSymInts(module).run, decompositions())(*examples)
        inputs = list(traced.graph.find_nodes(op="placeholder"))
        for node, example in zip(inputs, examples, strict=True):
            node.meta["val"] = example
        _read_sizes_from_tensors(traced, inputs)
        model = translate(traced)
        values = list(model.graph.inputs)
        positions = [at for at, x in enumerate(values) if x.uses() or x.is_graph_output()]
        model.graph.inputs.clear()
        model.graph.inputs.extend(values[at] for at in positions)
        names = [str(number) for number in range(len(model.graph.outputs))]
        return Exported(ir.to_proto(model), names, ()), positions


def _read_sizes_from_tensors(module: GraphModule, inputs: list[Node]) -> None:
    """Dynamo passes each dynamic size as a number too, which the compiler couldn't tie to it."""
    dimensions: dict[Any, tuple[Node, int]] = {
        size.node.expr: (node, axis)
        for node in inputs
        if isinstance(node.meta["val"], torch.Tensor)
        for axis, size in enumerate(node.meta["val"].shape)
        if isinstance(size, torch.SymInt)
    }
    for node in inputs:
        example = node.meta["val"]
        if isinstance(example, torch.SymInt) and example.node.expr in dimensions:
            with module.graph.inserting_after(inputs[-1]):
                size = module.graph.call_function(
                    torch.ops.aten.sym_size.int, dimensions[example.node.expr]
                )
            size.meta["val"] = example
            node.replace_all_uses_with(size)
