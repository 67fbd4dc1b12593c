"""Splitting a graph of `torch.compile` into what has to be computed, and views of that.

Compiled code gives separate, contiguous arrays. Eager PyTorch's results have strides of their own,
and share memory with each other and with the inputs. So the core computes only the tensors that own
memory, each in the order of its strides, and PyTorch then takes the views, which copies nothing.
"""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from variform.frontends.pytorch import views

aten = torch.ops.aten

_ALLOCATIONS = (aten.empty_strided.default, aten.new_empty_strided.default)


def split(module: GraphModule) -> tuple[GraphModule, GraphModule]:
    """The core, and a function of its results and the graph's inputs that gives the outputs."""
    core, finish = Graph(), Graph()
    in_core: dict[Node, Node] = {}
    core.graph_copy(module.graph, in_core)
    results = finish.placeholder("results")
    computed: list[Node] = []
    made = {
        node: finish.placeholder(node.name) for node in module.graph.find_nodes(op="placeholder")
    }

    def make(node: Node) -> Node:
        if node not in made:
            made[node] = finish.node_copy(node, make) if _is_free(node) else compute(node)
        return made[node]

    def compute(node: Node) -> Node:
        example, stored = node.meta["val"], in_core[node]
        result = finish.call_method("__getitem__", (results, len(computed)))
        if not isinstance(example, torch.Tensor):
            computed.append(stored)
            return finish.call_method("item", (result,))
        order = views.memory_order(example)
        stored = core.call_function(aten.permute.default, (stored, order))
        if example.is_complex():
            stored = core.call_method("resolve_conj", (stored,))
            stored = core.call_function(aten.view_as_real.default, (stored,))
            result = finish.call_function(torch.view_as_complex, (result,))
        computed.append(stored)
        if order == sorted(order):
            return result
        result = finish.call_method("permute", (result, views.inverted(order)))
        # Eager PyTorch's result is no view, and autograd can tell.
        return finish.call_method("detach", (result,))

    finish.output(list(map_arg(module.graph.output_node().args[0], make)))
    core.output(computed)
    return GraphModule(module, core), GraphModule(module, finish)


def _keeps_its_storage(base: Node) -> bool:
    """Whether each element lies where it does in eager PyTorch."""
    example = base.meta["val"]
    is_plain = views.is_dense(example) and statically_known_true(example.storage_offset() == 0)
    return base.op == "placeholder" or base.target in _ALLOCATIONS or is_plain


def _is_free(node: Node) -> bool:
    """Whether a node touches no elements: it is a view, an allocation, or arithmetic on sizes."""
    if node.op != "call_function":
        return False
    if node.target is aten.as_strided.default:
        return _keeps_its_storage(views.base_of(node))
    if views.is_view(node) or node.target in _ALLOCATIONS:
        return True
    if node.target in (aten.sym_size.int, aten.sym_stride.int, aten.sym_storage_offset.default):
        return bool(views.base_of(node.all_input_nodes[0]).op == "placeholder")
    examples: list[Any] = [each.meta["val"] for each in (node, *node.all_input_nodes)]
    return not any(isinstance(each, torch.Tensor | list | tuple) for each in examples)
