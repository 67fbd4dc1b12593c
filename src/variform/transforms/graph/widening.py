"""Operands of 16-bit floats, which are packed and stored as they are."""

from collections.abc import Iterator

from variform.builder.generics import Access, BodyBuilder, widened
from variform.builder.views import replace_op
from variform.dialects import arith, linalg
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import BF16, F16, F32
from variform.transforms.graph import roles
from variform.transforms.graph.groups import (
    before_kernel,
)
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import compute, rewrite
from variform.transforms.graph.splitting import find_crossing, split_loops


class KeepWeightsNarrow(Pass):
    """Moves the cast that widens a contraction's weights into its body."""

    name = "keep-weights-narrow"

    def run(self, root: Operation) -> None:
        for nest, key in _weighted(root):
            _absorb_cast(nest, key)


class KeepOperandsNarrow(Pass):
    """Has contractions read f16 wherever their operands hold such values, as matrix units need."""

    name = "keep-operands-narrow"

    def run(self, root: Operation) -> None:
        for op in root.find_all(linalg.GenericOp):
            nest = Nest.of(op) if op.block is not None and op.reduction_loops else None
            while nest and nest.contraction:
                sources = {key: roles.producer_of(read) for key, read in nest.reads.items()}
                halves = [(key, p) for key, p in sources.items() if p and _holds_halves(p)]
                if not halves:
                    break
                key, producer = halves[0]
                if _only_widens(producer):
                    nest = Nest.of(_absorb_cast(nest, key))
                else:
                    _split_off_cast(producer)
                    nest = Nest.of(nest.op)


class WidenWeights(Pass):
    """Widens packed weights once, at load, unless both factors are bf16 and so go in pairs."""

    name = "widen-weights"

    def run(self, root: Operation) -> None:
        for nest, key in _weighted(root):
            cast, *others = key.users
            is_in_pairs = [each.type for each in nest.reads] == [BF16, BF16]
            if isinstance(cast, arith.ExtFOp) and not others and not is_in_pairs:
                _widen_ahead(nest, key, cast)


def _absorb_cast(nest: Nest, key: Value) -> Operation | None:
    read = nest.reads[key]
    cast, crossing = roles.producer_of(read), find_crossing(nest, read)
    if cast and crossing and not crossing.consumer and _only_widens(cast):
        return rewrite(nest, {key: split_loops(Builder.before(nest.op), cast, crossing.producer)})
    return None


def _holds_halves(nest: Nest) -> bool:
    """Whether an elementwise op gives f32 values that are all f16 ones."""

    def is_half(value: Value) -> bool:
        op = value.producer
        if isinstance(op, arith.SelectOp):
            return is_half(op.true_value) and is_half(op.false_value)
        if value in nest.reads:
            source = roles.producer_of(nest.reads[value])
            return source is not None and _holds_halves(source)
        is_zero = constant_of(value) is FloatAttr.of(0.0, F32)
        return is_zero or (isinstance(op, arith.ExtFOp) and op.operand.type is F16)

    yielded = nest.op.body.terminator.operands[0]
    return nest.is_elementwise and yielded.type is F32 and is_half(yielded)


def _split_off_cast(nest: Nest) -> None:
    """Makes such an op write f16, which another op then widens."""
    builder = Builder.before(nest.op)
    body = BodyBuilder(builder, nest.sizes, nest.rank)
    (half,) = body.finish([body.emit(arith.TruncFOp(compute(body, nest)[0], type=F16))])
    replace_op(nest.op, [widened(builder, half)])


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
    wide = widened(before_kernel(nest.op), narrow, cast.result.type)
    # This leaves the old body ill-typed, but `rewrite` only copies it, with the wide read.
    cast.replace_with(key)
    rewrite(nest.with_read(key, Access(wide, indices)))
