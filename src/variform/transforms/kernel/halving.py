"""Products of bf16, or of bytes, on CPUs that multiply only half of a word's terms at once.

Taking a word apart costs as much as its multiplications, and a register tile would do that for
every word that it broadcasts. Here a workgroup does it once, a vector at a time.
"""

from variform.dialects import arith, math, nn
from variform.dialects.linalg import PARALLEL, GenericOp
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.interning import Type
from variform.ir.types import F32, I32
from variform.transforms.kernel.tiling import tile
from variform.transforms.kernel.vectorizing import vectorize

_WORDS_AT_A_TIME = 16
# Shorter rows of bytes, such as an image's pixels, take longer to copy than to take apart.
_FEWEST_WORDS = 4


def widen_factor(op: GenericOp) -> None:
    """Has a product of words read the factor that its lanes share from scratch memory."""
    dot = op.body.terminator.operands[0].producer
    if not isinstance(dot, nn.DotBf16Op | nn.DotBytesOp) or not op.parallel_loops:
        return
    shared = [op.parallel_loops[-1] not in map.used_dims for map in op.input_maps]
    if sorted(shared) != [False, True]:
        return
    position, count = shared.index(True), len(op.inputs)
    maps, weights = op.input_maps, op.body.arguments[1 - position]
    is_shallow = shape_of(op.inputs[position])[-1] in range(_FEWEST_WORDS)
    if isinstance(dot, nn.DotBytesOp) and (is_shallow or dot.signed is not weights):
        return
    element = dot.total.type
    split = _split(Builder.before(op), op.inputs[position], element)
    op.indexing_maps = [maps[1 - position], *[maps[position]] * 2, *op.output_maps]
    op.inputs = [op.inputs[1 - position], *split.results]
    factors = [op.body.add_argument(element, count + half) for half in (0, 1)]
    builder, total = Builder.before(dot), dot.total
    step: type[Operation]
    if element is F32:
        step, halves = math.FmaOp, _floats(builder, weights)
    else:
        step, halves = nn.DotOddBytesOp, [weights, _with(builder, arith.ShLIOp, weights, 8)]
    for factor, weight in zip(factors, halves, strict=True):
        total = builder.emit(step(factor, weight, total))
    dot.replace_with(total)
    op.body.erase_argument(position)
    sizes = [
        1 if loop < split.loop_count - 1 else _WORDS_AT_A_TIME for loop in split.parallel_loops
    ]
    vectorize(tile(split, sizes).tiled)


def _with(builder: Builder, kind: type[Operation], word: Value, number: int) -> Value:
    return builder.emit(kind(word, builder.emit(arith.constant(number, I32))))


def _shorts(builder: Builder, word: Value) -> list[Value]:
    """The odd and then the even bytes of a word, in 16 bits each."""
    lowered = _with(builder, arith.ShRUIOp, word, 8)
    return [_with(builder, arith.AndIOp, each, 0x00FF00FF) for each in (lowered, word)]


def _floats(builder: Builder, word: Value) -> list[Value]:
    """The upper and then the lower bf16 number of a word, which is x86's order of summing."""
    upper = _with(builder, arith.AndIOp, word, -1 << 16)
    lower = _with(builder, arith.ShLIOp, word, 16)
    return [builder.emit(arith.BitcastOp(bits, type=F32)) for bits in (upper, lower)]


def _split(builder: Builder, words: Value, element: Type) -> GenericOp:
    shape, halves = shape_of(words), _floats if element is F32 else _shorts
    outputs = [SizeEmitter(builder).empty(shape, element) for _ in range(2)]
    maps, kinds = [AffineMap.identity(len(shape))] * 3, [PARALLEL] * len(shape)
    split = GenericOp.build([words], outputs, maps, kinds, lambda b, args: halves(b, args[0]))
    return builder.insert(split)
