"""Which functions refer to which."""

from collections import Counter
from collections.abc import Iterable, Iterator

from variform.ir.attributes import SymbolRefAttr
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation
from variform.ir.functions import FunctionLike
from variform.ir.interning import Attribute
from variform.ir.passes import Pass
from variform.ir.symbols import SymbolCache
from variform.ir.types import ShapedType


def _references_in(part: object) -> Iterator[SymbolRefAttr]:
    if isinstance(part, SymbolRefAttr):
        yield part
    elif isinstance(part, tuple | Attribute) and not isinstance(part, ShapedType):
        for inner in part if isinstance(part, tuple) else part.parameters:
            yield from _references_in(inner)


def is_private(function: FunctionLike) -> bool:
    """Inside another op than a module, such as an executable, that op may use it by its name."""
    owners = function.parent.ancestors() if function.parent else ()
    return function.sym_visibility == "private" and all(isinstance(op, ModuleOp) for op in owners)


class CallGraph:
    """Any mention of a function is an edge. The root stands for all code outside functions."""

    def __init__(self, root: Operation) -> None:
        self.root = root
        self.symbols = SymbolCache()
        self._references: dict[Attribute, list[SymbolRefAttr]] = {}
        self.edges: dict[Operation, list[FunctionLike]] = {}
        pending = [root]
        while pending:
            owner = pending.pop()
            own, functions = _split(owner)
            self.edges[owner] = self.mentioned_by(own)
            pending += reversed(functions)
        self.uses = Counter(function for found in self.edges.values() for function in found)

    def mentioned_by(self, ops: Iterable[Operation]) -> list[FunctionLike]:
        found = []
        for op in ops:
            for attribute in op.attributes.values():
                if attribute not in self._references:
                    self._references[attribute] = list(_references_in(attribute))
                for reference in self._references[attribute]:
                    if isinstance(target := self.symbols.lookup(op, reference), FunctionLike):
                        found.append(target)
        return found

    def cycles(self) -> list[list[Operation]]:
        """The strongly connected components, callees before callers (Tarjan, without recursion)."""
        components: list[list[Operation]] = []
        number: dict[Operation, int] = {}
        lowest: dict[Operation, int] = {}
        stack: list[Operation] = []
        for start in self.edges:
            path = [] if start in number else [(start, iter(self.edges[start]))]
            while path:
                node, callees = path[-1]
                if node not in number:
                    number[node] = lowest[node] = len(number)
                    stack.append(node)
                callee = next(callees, None)
                if callee is None:
                    path.pop()
                    if lowest[node] == number[node]:
                        components.append([])
                        while node in lowest:
                            components[-1].append(stack.pop())
                            del lowest[components[-1][-1]]
                    else:
                        lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                elif callee not in number:
                    path.append((callee, iter(self.edges.get(callee, ()))))
                elif callee in lowest:
                    lowest[node] = min(lowest[node], number[callee])
        return components


def _split(owner: Operation) -> tuple[list[Operation], list[Operation]]:
    """An op and the ops inside it, in order, but for the nested functions; and those."""
    functions: list[Operation] = []
    own, pending = [], [owner]
    while pending:
        op = pending.pop()
        if op is not owner and isinstance(op, FunctionLike):
            functions.append(op)
            continue
        own.append(op)
        for region in reversed(op.regions):
            for block in reversed(region.blocks):
                pending.extend(reversed(block))
    return own, functions


def own_ops(owner: Operation) -> list[Operation]:
    return _split(owner)[0]


def erase_dead_functions(root: Operation) -> None:
    """Erases the private functions that nothing live refers to."""
    edges = CallGraph(root).edges
    live = {
        op for op in edges if op is root or not (isinstance(op, FunctionLike) and is_private(op))
    }
    pending = list(live)
    while pending:
        found = set(edges.get(pending.pop(), ())) - live
        live |= found
        pending += found
    for function in edges.keys() - live:
        function.erase()


class SymbolDCE(Pass):
    """Erases the private functions that nothing live refers to."""

    name = "symbol-dce"

    def run(self, root: Operation) -> None:
        erase_dead_functions(root)
