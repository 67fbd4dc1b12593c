"""Replacing calls by the bodies of their callees."""

from dataclasses import dataclass
from typing import Literal

from variform.ir.context import Context
from variform.ir.core import Operation
from variform.ir.functions import CallLike, FunctionLike
from variform.ir.inlining import inline_call
from variform.ir.lexer import NESTING_LIMIT
from variform.ir.passes import Pass
from variform.transforms.call_graph import CallGraph, erase_dead_functions, is_private, own_ops
from variform.transforms.canonicalize import canonicalize

# Inlining stops short of the parser's limit, so that the result can be read back.
_DEEPEST_REGION = NESTING_LIMIT * 3 // 4
# Functions that each call the next twice grow without bound. A long program may copy more.
MOST_COPIED_OPS, _COPIES_PER_OP = 100_000, 10


def inline_calls(root: Operation, context: Context, simplify: bool = True) -> None:
    """Inlines every call that the dialects allow, and erases the dead private functions."""
    _Inliner(root, context, simplify).run()
    erase_dead_functions(root)


class _Inliner:
    """Works bottom-up, so that a body is finished before it is copied.

    A private function that is called once is instead moved unfinished, and finished in its new
    place. Otherwise a chain of n calls would move its innermost body n times.
    """

    def __init__(self, root: Operation, context: Context, simplify: bool) -> None:
        self.context = context
        self.simplify = simplify
        self.most_copied = MOST_COPIED_OPS + _COPIES_PER_OP * len(root.walk())
        self.copied = 0
        self.graph = graph = CallGraph(root)
        self.components = graph.cycles()
        self.recursive = {
            function
            for component in self.components
            for function in component
            if len(component) > 1 or function in graph.edges.get(function, ())
        }
        calls = [call for call in root.find_all(CallLike) if isinstance(call.parent, FunctionLike)]
        callees = filter(None, map(self._callee, calls))
        self.deferred = {callee for callee in callees if self._is_used_once(callee)}

    def run(self) -> None:
        for component in self.components:
            pending = [op for op in component if op in self.graph.edges and op not in self.deferred]
            while pending:
                pending += self._finish(pending.pop())

    def _callee(self, call: CallLike) -> FunctionLike | None:
        callee = self.graph.symbols.lookup(call, call.callee)
        return callee if isinstance(callee, FunctionLike) and callee not in self.recursive else None

    def _is_used_once(self, function: FunctionLike) -> bool:
        return (
            is_private(function) and self.graph.uses[function] == 1 and function in self.graph.edges
        )

    def _finish(self, caller: Operation) -> list[FunctionLike]:
        """Inlines a function's calls. Gives the deferred callees that have to stay functions."""
        staying = []
        # Last first: splitting a block then moves each of its ops once at most.
        calls = [op for op in own_ops(caller) if isinstance(op, CallLike)]
        while calls:
            call = calls.pop()
            if (callee := self._callee(call)) is None:
                continue
            is_deferred = callee in self.deferred
            if is_deferred:
                self.deferred.remove(callee)
                self._simplify(callee)
            body = own_ops(callee)[1:]
            if self._inline(call, callee, body):
                calls += [op for op in body if is_deferred and isinstance(op, CallLike)]
            elif is_deferred:
                staying.append(callee)
        self._simplify(caller)
        return staying

    def _inline(self, call: CallLike, callee: FunctionLike, body: list[Operation]) -> bool:
        cloned = not self._is_used_once(callee)
        depth = max((_depth(op) for op in body if op.regions), default=0)
        if depth and _depth(call) + depth > _DEEPEST_REGION:
            return False
        if cloned and self.copied + len(body) > self.most_copied:
            call.fail(f"expands too far: inlining would pass the limit of {self.most_copied:,} ops")
        copied = self.graph.mentioned_by(body) if cloned else []
        if not inline_call(self.context, call, callee, cloned):
            return False
        self.graph.uses.update(copied)
        self.graph.uses[callee] -= 1
        if cloned:
            self.copied += len(body)
        else:
            callee.erase()
        return True

    def _simplify(self, op: Operation) -> None:
        if self.simplify and isinstance(op, FunctionLike):
            canonicalize(op)


def _depth(op: Operation) -> int:
    return sum(1 for _ in op.ancestors())


@dataclass(frozen=True)
class Inline(Pass):
    """Inlines calls, and erases the private functions that are then unused.

    Recursive functions, and calls or functions marked `no_inline`, are left alone. Each function
    is canonicalized too, unless `default-pipeline` is empty.
    """

    name = "inline"
    context: Context
    default_pipeline: Literal["canonicalize", ""] = "canonicalize"

    def run(self, root: Operation) -> None:
        inline_calls(root, self.context, simplify=bool(self.default_pipeline))
