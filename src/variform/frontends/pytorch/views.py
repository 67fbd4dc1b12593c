"""What a traced graph says about the memory of its tensors."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

aten = torch.ops.aten

# Views whose schemas don't say so.
_UNDECLARED = (aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default)


def is_view(node: Node) -> bool:
    """Whether a node's result shares the memory of its first argument."""
    source = node.args[0] if node.target is operator.getitem else node
    target = getattr(source, "target", None)
    return target in _UNDECLARED or bool(getattr(target, "is_view", False))


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def memory_order(x: torch.Tensor) -> list[int]:
    """The axes, from the one with the longest stride."""

    def place(axis: int) -> Any:
        return -optimization_hint(x.stride(axis)), statically_known_true(x.shape[axis] == 1)

    return sorted(range(x.dim()), key=place)


def is_dense(x: torch.Tensor) -> bool:
    """Whether a tensor's elements lie side by side, in some order of its axes."""
    expected = 1
    for axis in reversed(memory_order(x)):
        size, stride = map(optimization_hint, (x.shape[axis], x.stride(axis)))
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def inverted(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
