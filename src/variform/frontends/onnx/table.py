"""Which function lowers an operator at an opset."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from variform.frontends.onnx.declaration import Declaration

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"

Lowering = Callable[..., Any]
_Lowering = TypeVar("_Lowering", bound=Lowering)


class Operator(NamedTuple):
    """`lower(node, *inputs)` gives the outputs, from opset `since` until another takes over.

    With `widen`, 16-bit float inputs arrive as float32, and float32 outputs are narrowed again.
    A `declaration` stands in for a schema at the opsets where ONNX has none.
    """

    domain: str
    op_type: str
    since: int
    lower: Lowering
    widen: bool = False
    declaration: Declaration | None = None


class OperatorTable:
    def __init__(self, operators: Iterable[Operator] = ()) -> None:
        self._versions: dict[tuple[str, str], dict[int, Operator]] = {}
        for operator in operators:
            self._add(operator)

    def _add(self, operator: Operator) -> None:
        versions = self._versions.setdefault((operator.domain, operator.op_type), {})
        versions[operator.since] = operator

    def define(
        self, *op_types: str, since: int = 1, domain: str = "", widen: bool = False
    ) -> Callable[[_Lowering], _Lowering]:
        """A decorator that enters a lowering in this table."""

        def enter(lower: _Lowering) -> _Lowering:
            for op_type in op_types:
                self._add(Operator(domain, op_type, since, lower, widen))
            return lower

        return enter

    def find(self, domain: str, op_type: str, opset: int) -> Operator | None:
        versions = self._versions.get((domain, op_type), {})
        since = max((version for version in versions if version <= opset), default=None)
        return None if since is None else versions[since]

    def __iter__(self) -> Iterator[Operator]:
        return (operator for versions in self._versions.values() for operator in versions.values())

    def __or__(self, other: "OperatorTable") -> "OperatorTable":
        """Both tables; where they define the same operator and opset, `other` wins."""
        return OperatorTable([*self, *other])
