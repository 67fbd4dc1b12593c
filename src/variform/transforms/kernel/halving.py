"""Products of bf16, or of bytes, on CPUs that multiply only half of a word's terms at once.

Taking a word apart costs as much as its multiplications, and a register tile would do that for
every word that it broadcasts. Here a workgroup does it once, a vector at a time.
"""

from collections.abc import Sequence

from variform.dialects import arith, math, nn, scf
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import PARALLEL, GenericOp
from variform.dialects.sizes import SizeEmitter, shape_of, size_of
from variform.dialects.tile import ReadOp
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, minimum, substitute
from variform.ir.interning import Type
from variform.ir.types import F32, I32, VectorType
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.prefetching import loops_rereading, panel_axis
from variform.transforms.kernel.structure import kind_of
from variform.transforms.kernel.tiling import tile
from variform.transforms.kernel.vectorizing import vectorize

_WORDS_AT_A_TIME = 16
# Shorter rows of bytes, such as an image's pixels, take longer to copy than to take apart.
_FEWEST_WORDS = 4
# Multiply-add units wait for a tile of no more vectors than this.
_FEW_SUMS = 6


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
    _vectorize_split(split)


def _vectorize_split(split: GenericOp) -> list[Operation]:
    tiling = tile(split, [*[1] * (split.loop_count - 1), _WORDS_AT_A_TIME])
    vectorize(tiling.tiled)
    return tiling.loops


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


def widen_panels(kernel: FuncOp) -> None:
    """Has the full register tiles of a strip of bf16 weights share one widened copy of it.

    Smaller tiles go on reading the words, and a workgroup that has only those copies nothing.
    """
    is_bf16 = "bf16" in kind_of(kernel).roles
    reads = [read for read in kernel.find_all(ReadOp) if is_bf16 and _halves_of(read)]
    most = max((shaped_type(read.result).element_count for read in reads), default=0)
    for read in reads:
        loops = loops_rereading(read)
        if shaped_type(read.result).element_count < most or loops in ([], [read.parent]):
            continue
        split = _split(Builder.before(loops[0]), read.source, F32)
        for half, wide in zip(_halves_of(read), split.results, strict=True):
            half.replace_with(Builder.before(read).emit(_reading(read, wide)))
        for first in _vectorize_split(split)[:1]:
            assert isinstance(first, scf.ForOp)
            trips = _has_full_tile(read, loops) * size_of(first.upper_bound)
            first.upper_bound = SizeEmitter(Builder.before(first)).value(trips)
    eliminate_dead_code(kernel)


def _halves_of(read: ReadOp) -> list[Operation]:
    """The casts that give a tile of packed words' upper and lower numbers."""
    steps = {type(user): user for user in read.result.users}
    if steps.keys() != {arith.AndIOp, arith.ShLIOp} or panel_axis(read.map) is None:
        return []
    casts = [cast for kind in (arith.AndIOp, arith.ShLIOp) for cast in steps[kind].results[0].users]
    are_floats = [type(cast) for cast in casts] == [arith.BitcastOp] * 2
    return casts if are_floats and isinstance(read.result.type, VectorType) else []


def _reading(read: ReadOp, source: Value) -> ReadOp:
    type = shaped_type(read.result).with_element(F32)
    return ReadOp(source, read.symbols, read.limits, read.map, type=type)


def _has_full_tile(read: ReadOp, loops: Sequence[scf.ForOp]) -> Size:
    """1 or 0: whether the first trips of some loops reach a read, through `specialize`'s branch."""
    starts: dict[object, Size] = {loop.induction_variable: 0 for loop in loops}
    reaches: Size = 1
    for branch in loops[0].find_all(scf.IfOp):
        test = branch.condition.producer
        is_around = any(read in op.walk() for op in branch.then_block)
        if is_around and isinstance(test, arith.CmpIOp):
            size, least = map(size_of, test.operands)
            reaches *= minimum(substitute(size, starts.get) // least, 1)
    return reaches


def shorten_chains(function: FuncOp) -> None:
    """Has a tile with too few sums to hide their latency add both halves' products at once."""
    for second in function.find_all(math.FmaOp):
        first, loop = second.operands[2].producer, second.parent
        if not isinstance(first, math.FmaOp) or not isinstance(loop, scf.ForOp):
            continue
        *factors, total = first.operands
        if total in loop.carried and len(loop.carried) <= _FEW_SUMS:
            builder = Builder.before(second)
            both = math.FmaOp(*second.operands[:2], builder.emit(arith.MulFOp(*factors)))
            second.replace_with(builder.emit(arith.AddFOp(total, builder.emit(both))))
    eliminate_dead_code(function)
