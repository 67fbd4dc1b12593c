"""How far functions and subgraphs may multiply a model's nodes."""

from collections.abc import Iterable, Mapping

import onnx

from variform.errors import CompileError
from variform.frontends.onnx.ordering import all_nodes

# Of subgraphs and function calls.
DEEPEST_NESTING = 32
# Beyond the nodes that are written in the file.
MOST_ADDED_NODES = 100_000

FunctionKey = tuple[str, str, str]


class Budget:
    """Counts nodes as they are imported. A loop's body may be, several times over."""

    def __init__(self, model: onnx.ModelProto) -> None:
        bodies = model.graph, *model.functions
        self._left = MOST_ADDED_NODES + sum(1 for body in bodies for _ in all_nodes(body.node))

    def foresee(
        self, nodes: Iterable[onnx.NodeProto], functions: Mapping[FunctionKey, onnx.FunctionProto]
    ) -> None:
        """Refuses at once what the calls alone would use up."""
        sizes: dict[FunctionKey, int] = {}

        def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
            total = 0
            for node in all_nodes(nodes):
                key = (node.domain, node.op_type, node.overload)
                if key in functions and key not in sizes and depth < DEEPEST_NESTING:
                    sizes[key] = 0  # Recursion ends at the limit on nesting.
                    sizes[key] = size(functions[key].node, depth + 1)
                total += 1 + sizes.get(key, 0)
            return total

        self._check(size(nodes, 0))

    def spend(self, count: int) -> None:
        self._check(count)
        self._left -= count

    def _check(self, count: int) -> None:
        if count > self._left:
            raise CompileError(
                f"expanding functions and subgraphs adds over {MOST_ADDED_NODES:,} nodes, "
                "which is the limit"
            )
