"""Scaling a product's sums instead of one of its factors."""

from variform.builder.generics import Access, BodyBuilder, generate
from variform.builder.views import replace_op, unreshaped
from variform.dialects import arith, linalg, scf
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import F32
from variform.transforms.graph import roles
from variform.transforms.graph.fusion import FoldCopies
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import emit, rewrite

# A scale further from 1 may be what keeps the sums in range.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-8, 2.0**8


class DeferScales(Pass):
    """Moves a constant scale from a computed factor to the sums, where it needs no kernel.

    Exported attention scales its keys, which for one query takes longer than the product does.
    """

    name = "defer-scales"

    def run(self, root: Operation) -> None:
        products = [op for op in root.find_all(linalg.GenericOp) if _sums_plain_products(op)]
        if sum(map(_defer_scales, products)):
            FoldCopies().run(root)


def _sums_plain_products(op: linalg.GenericOp) -> bool:
    kinds = [type(inner) for inner in op.body.without_terminator()]
    return kinds == [arith.MulFOp, arith.AddFOp] and op.body.arguments[-1].type is F32


def _defer_scales(op: linalg.GenericOp) -> bool:
    # In a loop, the scaling may be the same at every trip, and is then done once.
    if op.enclosing(scf.ForOp) or op.enclosing(scf.WhileOp):
        return False
    nest = Nest.of(op)
    if nest is None or nest.contraction is None or roles.weights_of(nest):
        return False
    factors = [nest.reads[key] for key in nest.contraction]
    is_square = unreshaped(factors[0].tensor) is unreshaped(factors[1].tensor)
    if is_square or nest.fills != (FloatAttr.of(0, F32),):
        return False
    scalings = [found for read in factors if (found := _lone_scaling(read, nest))]
    if not scalings:
        return False
    builder = Builder.before(op)
    (sums,) = emit(builder, nest)

    def scaled(body: BodyBuilder, at: list[Size]) -> Value:
        value = body.read(sums, at)
        for _, _, scale in scalings:
            value = body.emit(arith.MulFOp(value, body.constant(scale)))
        return value

    replace_op(op, [generate(builder, nest.shape, scaled)])
    for scaling, element, _ in scalings:
        scaling.op.body.terminator.operands[0].replace_uses(element)
        rewrite(scaling)
    return True


def _lone_scaling(read: Access, product: Nest) -> tuple[Nest, Value, FloatAttr] | None:
    """The op behind a factor, its element and its scale, if it does no more and can join no op."""
    nest = roles.producer_of(read)
    if nest is None or not nest.is_elementwise or not roles.is_only_for(nest, product):
        return None
    multiplication = nest.op.body.terminator.operands[0].producer
    if not isinstance(multiplication, arith.MulFOp):
        return None
    for element, other in (multiplication.operands, multiplication.operands[::-1]):
        scale = constant_of(other)
        if element not in nest.reads or not isinstance(scale, FloatAttr):
            continue
        source = roles.producer_of(nest.reads[element])
        is_alone = source is None or not roles.is_only_for(source, nest)
        if is_alone and _LEAST_SCALE <= scale.value <= _GREATEST_SCALE:
            return nest, element, scale
    return None
