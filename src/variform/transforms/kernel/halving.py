"""Products of bf16 on CPUs without an instruction for them.

Taking a word apart costs as much as its two multiplications, and a register tile would do that for
every word that it broadcasts. Here a workgroup does it once, a vector at a time.
"""

from variform.dialects import arith, math, nn
from variform.dialects.linalg import PARALLEL, GenericOp
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.types import F32, I32
from variform.transforms.kernel.tiling import tile
from variform.transforms.kernel.vectorizing import vectorize

_WORDS_AT_A_TIME = 16


def widen_factor(op: GenericOp) -> None:
    """Has a product of bf16 words read the factor that its lanes share from f32 scratch memory."""
    dot = op.body.terminator.operands[0].producer
    if not isinstance(dot, nn.DotBf16Op) or not op.parallel_loops:
        return
    shared = [op.parallel_loops[-1] not in map.used_dims for map in op.input_maps]
    if sorted(shared) != [False, True]:
        return
    position, count = shared.index(True), len(op.inputs)
    maps, weights = op.input_maps, op.body.arguments[1 - position]
    split = _split(Builder.before(op), op.inputs[position])
    op.indexing_maps = [maps[1 - position], *[maps[position]] * 2, *op.output_maps]
    op.inputs = [op.inputs[1 - position], *split.results]
    factors = [op.body.add_argument(F32, count + half) for half in (0, 1)]
    builder, total = Builder.before(dot), dot.total
    for factor, weight in zip(factors, _halves(builder, weights), strict=True):
        total = builder.emit(math.FmaOp(factor, weight, total))
    dot.replace_with(total)
    op.body.erase_argument(position)
    sizes = [
        1 if loop < split.loop_count - 1 else _WORDS_AT_A_TIME for loop in split.parallel_loops
    ]
    vectorize(tile(split, sizes).tiled)


def _halves(builder: Builder, word: Value) -> list[Value]:
    """The upper and then the lower bf16 number of a word, which is x86's order of summing."""
    upper = builder.emit(arith.AndIOp(word, builder.emit(arith.constant(-1 << 16, I32))))
    lower = builder.emit(arith.ShLIOp(word, builder.emit(arith.constant(16, I32))))
    return [builder.emit(arith.BitcastOp(bits, type=F32)) for bits in (upper, lower)]


def _split(builder: Builder, words: Value) -> GenericOp:
    shape = shape_of(words)
    outputs = [SizeEmitter(builder).empty(shape, F32) for _ in range(2)]
    maps, kinds = [AffineMap.identity(len(shape))] * 3, [PARALLEL] * len(shape)
    split = GenericOp.build([words], outputs, maps, kinds, lambda b, args: _halves(b, args[0]))
    return builder.insert(split)
