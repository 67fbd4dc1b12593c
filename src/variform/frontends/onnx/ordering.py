"""Walking a graph's nodes."""

from collections.abc import Container, Iterable, Iterator, Sequence

import onnx

from variform.errors import CompileError


def node_name(node: onnx.NodeProto) -> str:
    """A node's name or, failing that, its first output's."""
    return str(node.name or next(filter(None, node.output), ""))


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the names that its subgraphs take from around it."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for values in (graph.input, graph.initializer) for value in values}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for nested in graph.node for name in nested.output)
        read = [name for nested in graph.node for name in _names_read(nested)]
        names += [name for name in (*read, *(out.name for out in graph.output)) if name not in own]
    return names


def in_order(nodes: Sequence[onnx.NodeProto], defined: Container[str]) -> Iterator[onnx.NodeProto]:
    """Each node after those that it reads, and otherwise as listed."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise CompileError(f"two nodes give {name!r}")
            producers[name] = position
    done: set[int] = set()
    for first in range(len(nodes)):
        path = {} if first in done else {first: iter(_names_read(nodes[first]))}
        while path:
            position = next(reversed(path))
            name = next(path[position], "")
            if not name:
                del path[position]
                done.add(position)
                yield nodes[position]
            elif name not in producers:
                if name not in defined:
                    reader = node_name(nodes[position])
                    raise CompileError(f"node {reader!r} reads {name!r}, which nothing defines")
            elif producers[name] in path:
                raise CompileError(f"the graph has a cycle through {name!r}")
            elif producers[name] not in done:
                path[producers[name]] = iter(_names_read(nodes[producers[name]]))
