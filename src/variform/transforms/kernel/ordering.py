"""Taking the words of a product of bytes in the order of a table, the cheapest way for each.

The table is the kernel's last argument. It has a row for each run of a panel's words: how many
couples of words sum in 16 bits, where the words whose own pairs do so end, and then the words.
"""

from collections.abc import Sequence
from functools import partial

from variform.dialects import arith, nn, scf, tensor, tile
from variform.dialects.flow import PANEL
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, size_of
from variform.ir.affine import dim, dims_in
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.expressions import Expr, Size, unknowns
from variform.ir.types import I64, INDEX, VectorType
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.prefetching import origin_of, panel_axis
from variform.transforms.kernel.structure import kind_of
from variform.transforms.kernel.vectorizing import counted_loop
from variform.transforms.kernel.word_products import sum_in_halves

# Fewer rows wait for their weights, which come fastest in order.
FEWEST_ROWS = 3
_BOUNDS = 2


def order_words(kernel: FuncOp) -> None:
    """Rewrites each vectorized loop that takes one whole run of one panel, a word at a time."""
    if "ordered" not in kind_of(kernel).roles:
        return
    table = kernel.entry.arguments[-1]
    for dot in kernel.find_all(nn.DotBytesOp):
        if (
            isinstance(loop := dot.parent, scf.ForOp)
            and (row := _row(loop, dot, table)) is not None
        ):
            _Run(loop, table, row).rewrite(dot.small_pairs)
    eliminate_dead_code(kernel)


def _row(loop: scf.ForOp, dot: nn.DotBytesOp, table: Value) -> list[Size] | None:
    """Where the table has a loop's words; None for a loop that it doesn't describe."""
    weights, type = dot.signed.producer, dot.result.type
    if not isinstance(weights, tile.ReadOp) or panel_axis(weights.map) is None:
        return None
    if not isinstance(type, VectorType) or type.shape[-1] > PANEL:
        return None
    if type.element_count < FEWEST_ROWS * type.shape[-1] or list(loop.carried) != [dot.total]:
        return None
    if list(loop.body.terminator.operands) != [dot.result]:
        return None
    *outer, width = shaped_type(table).shape
    indices, (_, offsets) = weights.indices(size_of), origin_of(weights.source)
    # Every lane of the tile is in its first lane's panel.
    panel = dim(len(type.shape) - 1) // PANEL
    whole = [at + (0 if i == panel else i) for at, i in zip(offsets, indices, strict=True)]
    row, step = whole[: len(outer)], loop.induction_variable
    word = whole.pop(len(outer))
    is_whole = (size_of(loop.lower_bound), size_of(loop.upper_bound)) == (0, width - _BOUNDS)
    is_run = word == Expr.of(step) and not any(step in unknowns(at) for at in whole)
    return row if is_whole and is_run and not any(map(dims_in, row)) else None


class _Run:
    def __init__(self, loop: scf.ForOp, table: Value, row: Sequence[Size]) -> None:
        self.loop, self.table, self.row = loop, table, row

    def rewrite(self, are_all_small: bool) -> None:
        builder, length = Builder.before(self.loop), size_of(self.loop.upper_bound)
        couples = self._entry(builder, 0)
        small = length if are_all_small else self._entry(builder, 1)
        sums = counted_loop(builder, 0, couples, self.loop.inits, self._couple)
        sums = counted_loop(builder, 2 * couples, small, sums, partial(self._single, True))
        sums = counted_loop(builder, small, length, sums, partial(self._single, False))
        self.loop.replace_with(*sums)

    def _entry(self, builder: Builder, column: Size) -> Size:
        indices = [SizeEmitter(builder).value(at) for at in (*self.row, column)]
        entry = builder.emit(tensor.ExtractOp(self.table, indices))
        wide = builder.emit(arith.ExtUIOp(entry, type=I64))
        return Expr.of(builder.emit(arith.IndexCastOp(wide, type=INDEX)))

    def _factors(self, builder: Builder, place: Size) -> Sequence[Value]:
        """The words at a place in the order. Prefetching goes by the place, to keep its stride."""
        emitter = SizeEmitter(builder)
        for at, prefetches in (place, True), (self._entry(builder, _BOUNDS + place), False):
            values: dict[Value, Value] = {self.loop.induction_variable: emitter.value(at)}
            for op in self.loop.body.without_terminator():
                if isinstance(op, nn.DotBytesOp):
                    factors = [values.get(each, each) for each in (op.unsigned, op.signed)]
                elif prefetches or not isinstance(op, tile.PrefetchOp):
                    builder.insert(op.clone(values))
        return factors

    def _couple(self, builder: Builder, number: Size, sums: Sequence[Value]) -> list[Value]:
        words = [self._factors(builder, 2 * number + each) for each in (0, 1)]
        return [sum_in_halves(builder, words, sums[0])]

    def _single(
        self, is_small: bool, builder: Builder, place: Size, sums: Sequence[Value]
    ) -> list[Value]:
        unsigned, signed = self._factors(builder, place)
        return [builder.emit(nn.DotBytesOp(unsigned, signed, sums[0], small_pairs=is_small))]
