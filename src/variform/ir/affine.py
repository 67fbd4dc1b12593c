"""Affine maps, which say how an op's loops index its operands."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from variform.ir.expressions import Expr, Size, substitute, unknowns
from variform.ir.interning import Attribute


class MapArgument(NamedTuple):
    """A dimension ("d") or a symbol ("s") of a map, as an atom of its expressions."""

    kind: str
    position: int

    @property
    def sort_key(self) -> tuple[Any, ...]:
        return (0, self.kind, self.position)

    def __str__(self) -> str:
        return f"{self.kind}{self.position}"


@cache
def dim(position: int) -> Expr:
    return Expr.of(MapArgument("d", position))


def dims(count: int) -> list[Size]:
    return [dim(position) for position in range(count)]


def dim_position(size: Size) -> int | None:
    """Which dimension an expression is, if it is exactly one."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom.position if isinstance(atom, MapArgument) and atom.kind == "d" else None


def dims_in(size: Size) -> frozenset[int]:
    """The dimensions that an expression depends on."""
    found = [a.position for a in unknowns(size) if isinstance(a, MapArgument) and a.kind == "d"]
    return frozenset(found)


class AffineMap(Attribute):
    dim_count: int
    results: tuple[Size, ...]
    symbol_count: int = 0

    @staticmethod
    def identity(rank: int) -> "AffineMap":
        return AffineMap(rank, tuple(dims(rank)))

    @staticmethod
    def selecting(dim_count: int, positions: Iterable[int]) -> "AffineMap":
        """`selecting(3, [2, 0])` is `(d0, d1, d2) -> (d2, d0)`."""
        return AffineMap(dim_count, tuple(map(dim, positions)))

    @cached_property
    def positions(self) -> tuple[int | None, ...]:
        """For each result, the dimension that it is, or None if it is anything else."""
        return tuple(map(dim_position, self.results))

    @cached_property
    def used_dims(self) -> frozenset[int]:
        return frozenset().union(*map(dims_in, self.results))

    @property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.dim_count))

    @cached_property
    def is_projected_permutation(self) -> bool:
        return None not in self.positions and len(set(self.positions)) == len(self.positions)

    @property
    def is_permutation(self) -> bool:
        return self.is_projected_permutation and len(self.results) == self.dim_count

    def __call__(self, *arguments: Size) -> tuple[Size, ...]:
        """The results at the given dimensions, followed by the symbols."""

        def argument(atom: Any) -> "Size | None":
            if not isinstance(atom, MapArgument):
                return None
            return arguments[atom.position + (self.dim_count if atom.kind == "s" else 0)]

        return tuple([substitute(result, argument) for result in self.results])

    def after(self, inner: "AffineMap") -> "AffineMap":
        """The map that applies `inner`, then this one."""
        return AffineMap(inner.dim_count, self(*inner.results))

    def inverse(self) -> "AffineMap":
        """From the results back to the dimensions; 0 for a dimension that is no result."""
        found: Sequence[Size] = [
            dim(self.positions.index(position)) if position in self.positions else 0
            for position in range(self.dim_count)
        ]
        return AffineMap(len(self.results), tuple(found))

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        return f"{_arguments(self.dim_count, self.symbol_count)} -> ({results})"


class IntegerSet(Attribute):
    """The points where every constraint holds. Each is an expression, and ">=" or "==" to 0."""

    dim_count: int
    constraints: tuple[tuple[Size, str], ...]
    symbol_count: int = 0

    def __str__(self) -> str:
        constraints = ", ".join(f"{size} {relation} 0" for size, relation in self.constraints)
        return f"{_arguments(self.dim_count, self.symbol_count)} : ({constraints})"


def _arguments(dim_count: int, symbol_count: int) -> str:
    names = ", ".join(f"d{position}" for position in range(dim_count))
    symbols = ", ".join(f"s{position}" for position in range(symbol_count))
    return f"({names})[{symbols}]" if symbols else f"({names})"
