"""Weights of 16-bit floats, which are packed and stored as they are."""

from collections.abc import Iterator
from dataclasses import dataclass

from variform.dialects import arith, linalg
from variform.dialects.sizes import shape_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.building import BodyBuilder, generate, rewrite
from variform.transforms.graph.nests import Access, Nest
from variform.transforms.graph.splitting import find_crossing, split_loops


@dataclass(frozen=True)
class KeepWeightsNarrow(Pass):
    """Moves the cast that widens a contraction's weights into its body."""

    name = "keep-weights-narrow"

    def run(self, root: Operation) -> None:
        for nest, key in _weighted(root):
            read = nest.reads[key]
            cast, crossing = roles.producer_of(read), find_crossing(nest, read)
            if cast and crossing and not crossing.consumer and _only_widens(cast):
                rewrite(nest, {key: split_loops(Builder.before(nest.op), cast, crossing.producer)})


@dataclass(frozen=True)
class WidenWeights(Pass):
    """Widens packed weights once, at load, for devices that have no arithmetic on narrow ones."""

    name = "widen-weights"

    def run(self, root: Operation) -> None:
        for nest, key in _weighted(root):
            cast, *others = key.users
            if isinstance(cast, arith.ExtFOp) and not others:
                _widen_ahead(nest, key, cast)


def _weighted(root: Operation) -> Iterator[tuple[Nest, Value]]:
    """Each contraction with weights, and the key of its read of them."""
    for op in root.find_all(linalg.GenericOp):
        nest = Nest.of(op) if op.block is not None and op.reduction_loops else None
        if nest and (factors := roles.weights_of(nest)):
            yield nest, factors[0]


def _only_widens(nest: Nest) -> bool:
    ops = nest.op.body.without_terminator()
    is_cast = nest.is_elementwise and len(ops) == 1 and isinstance(ops[0], arith.ExtFOp)
    return is_cast and all(map(nest.is_linear, nest.reads.values()))


def _widen_ahead(nest: Nest, key: Value, cast: arith.ExtFOp) -> None:
    narrow, indices = nest.reads[key]

    def element(body: BodyBuilder, at: list[Size]) -> Value:
        return body.emit(arith.ExtFOp(body.read(narrow, at), type=cast.result.type))

    wide = generate(Builder.before(nest.op), shape_of(narrow), element)
    # The old body is only a pattern for the new one, in which this read is already wide.
    cast.result.replace_uses(key)
    cast.erase()
    rewrite(nest.with_read(key, Access(wide, indices)))
