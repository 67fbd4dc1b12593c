"""Finding attention over caches in a model's ops, whichever exporter wrote them.

The search follows a cache forward through copies, a product, a softmax and a second product. Each
axis on the way is a run of factors, which reshapes only regroup. So a head of queries is known to
be a head of keys times a repeat, however the model spelled that.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal, NamedTuple

from variform.builder import Scalar, Tensor, TensorBuilder, arrays
from variform.builder.attention import Attention, attend
from variform.builder.attention_products import attend_by_products
from variform.builder.dtypes import FLOAT32
from variform.builder.generics import Access
from variform.builder.procedures import either_form
from variform.builder.scalars import Body
from variform.dialects import arith, flow, linalg, math, tensor
from variform.dialects.func import ReturnOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.affine import dims
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, maximum, minimum, product
from variform.ir.traits import constant_of
from variform.ir.types import F32, TensorType
from variform.transforms.graph.nests import Nest, at_loops, sizes_of_loops


@dataclass(frozen=True, eq=False)
class _Factor:
    """Axis `axis` of a tensor, or else that loop of an op. `in_cache` if the tensor is a cache."""

    source: Value | linalg.GenericOp
    axis: int
    in_cache: bool = False

    @property
    def size(self) -> Size:
        if isinstance(self.source, Value):
            return shape_of(self.source)[self.axis]
        return sizes_of_loops(self.source)[self.axis]


_Axes = tuple[tuple[_Factor, ...], ...]


class _Step(NamedTuple):
    """A generic on the way, the factors of its loops, and its key for what it reads from there."""

    op: linalg.GenericOp
    loops: _Axes
    key: Value

    @property
    def others(self) -> list[Access]:
        return [read for key, read in _reads(self.op).items() if key is not self.key]


@dataclass(frozen=True)
class _Path:
    """A tensor that follows from a cache. `stretches` are ops that must keep their sizes."""

    value: Value
    axes: _Axes
    scale: float = 1
    steps: tuple[_Step, ...] = ()
    stretches: tuple[linalg.GenericOp, ...] = ()


def find_attention(caches: Mapping[Value, int]) -> list["CachedAttention"]:
    """`caches` has the axis that each grows along."""
    products = []
    for cache, axis in caches.items():
        *_, depth = shape = shape_of(cache)
        if axis == len(shape) - 2 and isinstance(depth, int) and depth > 1:
            axes = (() if n == 1 else (_Factor(cache, a, True),) for a, n in enumerate(shape))
            products += [(cache, *found) for found in _products(_Path(cache, tuple(axes)))]
    by_op = {step.op: (cache, path, step) for cache, path, step in products}
    found = [CachedAttention.starting_at(*each, by_op) for each in products]
    keys = {each.keys for each in found if each}
    return [each for each in found if each and each.values not in keys]


def _products(path: _Path) -> Iterator[tuple[_Path, _Step]]:
    """The products that read a tensor, perhaps copied, repeated, widened or scaled."""
    for user in _readers(path.value):
        if (moved := _moved(path, user)) is not None:
            yield from _products(moved)
        elif (step := _step(path, user)) is not None:
            if _is_product(step.op):
                yield path, step
            elif (factor := _constant_factor(step)) is not None:
                yield from _products(replace(_after(path, step), scale=path.scale * factor))


def _readers(value: Value) -> list[Operation]:
    users = (u.parent if isinstance(u, tensor.ExtractOp) else u for u in value.users)
    found = (u for u in users if u and not isinstance(u, tensor.DimOp | ReturnOp))
    return [user for user in dict.fromkeys(found) if user.block is value.block]


def _after(path: _Path, step: _Step) -> _Path:
    result = step.op.results[0]
    written = step.op.output_maps[0].positions
    return replace(path, value=result, axes=tuple(step.loops[n] for n in written if n is not None))


def _moved(path: _Path, user: Operation) -> _Path | None:
    """The path after an op that only moves or converts elements."""
    if isinstance(user, flow.TieShapeOp):
        return replace(path, value=user.result)
    if isinstance(user, flow.ReshapeOp):
        axes = _regrouped([f for axis in path.axes for f in axis], shape_of(user.result))
        return None if axes is None else replace(path, value=user.result, axes=axes)
    if not (nest := Nest.of(user)) or not nest.is_elementwise or len(nest.reads) != 1:
        return None
    if nest.copied and _is_stretch(nest, nest.copied):
        return replace(path, value=nest.result, stretches=(*path.stretches, nest.op))
    last = nest.op.body.terminator.operands[0]
    while isinstance(last.producer, arith.ExtFOp) or (
        isinstance(last.producer, arith.TruncFOp) and flow.ELIDABLE in last.producer.attributes
    ):
        last = last.producer.operands[0]
    step = _step(path, user) if last in nest.reads else None
    return _after(path, step) if step else None


def _is_stretch(nest: Nest, read: Access) -> bool:
    """Whether an op broadcasts axes that may or may not be 1."""
    axes = list(zip(dims(nest.rank), read.indices, shape_of(read.tensor), strict=False))
    stretched = [(loop, index, size) for loop, index, size in axes if index != loop]
    if len(read.indices) != nest.rank or not stretched:
        return False
    # A kernel is handed a size that may be negative as two that aren't.
    return all(
        isinstance(size, Expr)
        and index
        in (minimum(loop, n) for n in (size - 1, maximum(size - 1, 0) - maximum(1 - size, 0)))
        for loop, index, size in stretched
    )


def _regrouped(factors: Sequence[_Factor], shape: Sequence[Size]) -> _Axes | None:
    """One size may be spelled in another way, since it is what the others leave."""

    def leading(factors: Sequence[_Factor], shape: Sequence[Size]) -> list[tuple[_Factor, ...]]:
        for count in range(len(factors) + 1) if shape else ():
            if product(factor.size for factor in factors[:count]) == shape[0]:
                return [tuple(factors[:count]), *leading(factors[count:], shape[1:])]
        return []

    front = leading(factors, shape)
    if len(front) == len(shape):
        return tuple(front)
    rest = factors[sum(map(len, front)) :]
    back = [axis[::-1] for axis in leading(rest[::-1], shape[: len(front) : -1])][::-1]
    middle = tuple(rest[: len(rest) - sum(map(len, back))])
    return (*front, middle, *back) if len(front) + len(back) + 1 == len(shape) else None


def _step(path: _Path, user: Operation) -> _Step | None:
    """None unless a generic reads all of the path's tensor, each axis with a loop of its own."""
    if not isinstance(user, linalg.GenericOp) or not Nest.of(user) or len(user.results) != 1:
        return None
    if user.inputs.count(path.value) != 1 or path.value in user.captured_values():
        return None
    position = user.inputs.index(path.value)
    sizes = enumerate(sizes_of_loops(user))
    loops: list[tuple[_Factor, ...]] = [
        () if size == 1 else (_Factor(user, loop),) for loop, size in sizes
    ]
    used = [n for n in user.input_maps[position].positions if n is not None]
    for loop, factors in zip(user.input_maps[position].positions, path.axes, strict=True):
        if factors and (loop is None or used.count(loop) > 1):
            return None
        if factors and loop is not None:
            loops[loop] = factors
    return _Step(user, tuple(loops), user.body.arguments[position])


def _is_product(op: linalg.GenericOp) -> bool:
    if len(op.reduction_loops) != 1 or len(op.inputs) != 2 or not (nest := Nest.of(op)):
        return False
    body, (lhs, rhs, _) = list(op.body), op.body.arguments
    is_plain = [type(inner) for inner in body] == [arith.MulFOp, arith.AddFOp, linalg.YieldOp]
    return is_plain and {*body[0].operands} == {lhs, rhs} and nest.fills == (FloatAttr(0, F32),)


def _number(value: Value) -> float | None:
    constant = constant_of(value)
    return constant.value if isinstance(constant, FloatAttr) else None


def _constant_factor(step: _Step) -> float | None:
    last = step.op.body.terminator.operands[0].producer
    if step.op.reduction_loops or not isinstance(last, arith.MulFOp):
        return None
    others = [value for value in last.operands if value is not step.key]
    return _number(others[0]) if len(others) == 1 else None


def _to_softmax(path: _Path) -> _Path | None:
    """Follows scores through elementwise ops, to a softmax along their last axis."""
    readers = _readers(path.value)
    for reader in readers:
        if isinstance(reader, linalg.SoftmaxOp) and reader.dimension == len(path.axes) - 1:
            return replace(path, value=reader.results[0])
    if len(readers) != 1:
        return None
    moved = _moved(path, readers[0])
    if moved is None and (step := _step(path, readers[0])) and _works_in_lanes(step.op):
        moved = replace(_after(path, step), steps=(*path.steps, step))
    return None if moved is None else _to_softmax(moved)


def _works_in_lanes(op: linalg.GenericOp) -> bool:
    return not op.reduction_loops and not any(inner.regions for inner in op.body)


def _zeroed_rows(weights: Value) -> tuple[Value, Literal["nan", "blind"] | None]:
    """Looks past an op that zeroes the rows that are NaN, or that see no key."""
    assert isinstance(weights.producer, linalg.SoftmaxOp)
    scores = weights.producer.input
    for nest in filter(None, map(Nest.of, _readers(weights))):
        choice = nest.op.body.terminator.operands[0].producer
        if not isinstance(choice, arith.SelectOp) or not nest.is_elementwise:
            continue
        flag, zero, kept = (nest.reads.get(v) or _number(v) for v in choice.operands)
        if not isinstance(flag, Access) or zero != 0 or not isinstance(kept, Access):
            continue
        test = Nest.of(flag.tensor.producer)
        compare = test and test.op.body.terminator.operands[0].producer
        if kept.tensor is not weights or not test or not isinstance(compare, arith.CmpFOp):
            continue
        lhs, rhs = (test.reads.get(v) or _number(v) for v in compare.operands)
        if not isinstance(lhs, Access):
            continue
        if compare.predicate in ("une", "uno") and lhs == rhs == kept == flag._replace(
            tensor=weights
        ):
            return nest.result, "nan"
        if compare.predicate == "oeq" and rhs == -inf and _is_peak(lhs.tensor, scores):
            return nest.result, "blind"
    return weights, None


def _is_peak(value: Value, scores: Value) -> bool:
    """Whether a tensor has the greatest of each row of scores, in an axis of 1."""
    nest = Nest.of(value.producer)
    last = nest and nest.op.body.terminator.operands[0].producer
    if not nest or not isinstance(last, arith.MaximumFOp) or nest.op.inputs != (scores,):
        return False
    return len(list(nest.op.body)) == 2 and nest.shape == (*shape_of(scores)[:-1], 1)


@dataclass(frozen=True)
class CachedAttention:
    """`heads` are the factors that the caches have too, and `rows` the queries' others."""

    keys: Value
    values: Value
    first: _Step
    second: _Step
    scores: _Path
    weights: _Path
    heads: list[_Factor]
    rows: list[_Factor]
    entry: _Factor
    zeroed: Literal["nan", "blind"] | None
    stretches: list[linalg.GenericOp]

    @staticmethod
    def starting_at(
        keys: Value, path: _Path, first: _Step, products: Mapping[Any, tuple[Value, _Path, _Step]]
    ) -> "CachedAttention | None":
        rank = shaped_type(keys).rank
        summed = first.loops[first.op.reduction_loops[0]]
        if [(f.in_cache, f.axis) for f in summed] != [(True, rank - 1)]:
            return None
        scores = _to_softmax(_after(path, first))
        if scores is None or [(f.in_cache, f.axis) for f in scores.axes[-1]] != [(True, rank - 2)]:
            return None
        start, zeroed = _zeroed_rows(scores.value)
        queries = first.others[0]
        (entry,), factors = scores.axes[-1], [f for axis in scores.axes[:-1] for f in axis]
        if any(entry in first.loops[loop] for loop in queries.loops):
            return None
        for weights, second in _products(_Path(start, scores.axes)):
            if second.op not in products or weights.scale != 1:
                continue
            values, reaching, other = products[second.op]
            if reaching.scale == 1 and _lines_up(second, other, entry, rank):
                # With the open sizes first, a row's position takes only constant divisors.
                rows = sorted((f for f in factors if not f.in_cache), key=_is_fixed)
                heads = sorted((f for f in factors if f.in_cache), key=lambda f: f.axis)
                stretches = [*scores.stretches, *weights.stretches, *reaching.stretches]
                parts = first, second, scores, weights, heads, rows, entry, zeroed, stretches
                return CachedAttention(keys, values, *parts)
        return None

    def rewrite(self, keys: Value, values: Value) -> None:
        """Takes the caches' storage."""
        result = self.second.op.results[0]
        users = set(result.users)
        builder = TensorBuilder(Builder.after(self.second.op))
        for op in self.first.op, self.second.op, *(step.op for step in self.scores.steps):
            for operand in op.operands:
                if isinstance(operand.type, TensorType):
                    builder.adopt(operand)
        for op in self.stretches:
            (source,) = (read.tensor for read in _reads(op).values())
            for own, full in zip(shape_of(source), shape_of(op.results[0]), strict=True):
                message = "the mask doesn't have the size of the cache and the new tokens"
                builder.host.require(builder.host.equal(own, full), message)
        original = builder.adopt(result)
        storage = builder.adopt(keys), builder.adopt(values)
        (chosen,) = either_form(
            original,
            lambda: [self._attended(attend, *storage)],
            lambda: [self._attended(attend_by_products, *storage)],
        )
        result.replace_uses(builder.with_shape(chosen, original.shape).value, users.__contains__)

    def _attended(self, form: Callable[..., Tensor], keys: Tensor, values: Tensor) -> Tensor:
        builder, factors = keys.builder, [*self.heads, *self.rows]
        read = self.first.others[0]
        (feature,) = self.first.loops[self.first.op.reduction_loops[0]]

        def query(place: Sequence[Scalar], depth: Scalar) -> Scalar:
            at = dict(zip([*factors, feature], [*place, depth], strict=True))
            loops = _positions(builder.body, self.first.loops, at)
            return Scalar(builder.body, _element(builder.body, read, loops), FLOAT32)

        def score(place: Sequence[Scalar], entry: Scalar, x: Scalar) -> Scalar:
            at = dict(zip([*factors, self.entry], [*place, entry], strict=True))
            value = (x * self.scores.scale if self.scores.scale != 1 else x).value
            for step in self.scores.steps:
                value = _inlined(builder.body, step, at, value)
            return Scalar(builder.body, _converted(builder.body, value, F32), FLOAT32)

        varying = {f for step in self.scores.steps for f in _varying(step)}
        attention = Attention(
            [factor.size for factor in self.heads],
            [factor.size for factor in self.rows],
            self.entry.size,
            query,
            score,
            _masks(self.scores.steps) and self.entry in varying,
            max((n + 1 for n, factor in enumerate(self.rows) if factor in varying), default=0),
            self.zeroed,
        )
        result = form(attention, keys, values)
        written = _after(self.weights, self.second).axes
        order = [f for axis in written for f in axis]
        moved = arrays.transpose(
            result, [(factors.index(f) if f in factors else len(factors)) for f in order]
        )
        return arrays.reshape(moved, shape_of(self.second.op.results[0]))


def _is_fixed(factor: _Factor) -> bool:
    return isinstance(factor.size, int)


def _reads(op: linalg.GenericOp) -> dict[Value, Access]:
    """By the op's own loops."""
    pairs = zip(op.body.arguments, op.inputs, op.input_maps, strict=False)
    reads = {key: Access(source, map.results) for key, source, map in pairs}
    return reads | {e.result: Access(e.tensor, ()) for e in op.find_all(tensor.ExtractOp)}


def _lines_up(weights: _Step, values: _Step, entry: _Factor, rank: int) -> bool:
    """Whether the second product pairs each head and entry of the keys with that of the values."""

    def roles(factors: Sequence[_Factor]) -> list[int | Size]:
        return [-1 - f.axis if f.in_cache else f.size for f in factors]

    read_by_weights = _reads(weights.op)[weights.key].loops
    read_by_values = _reads(values.op)[values.key].loops
    for loop, (ours, theirs) in enumerate(zip(weights.loops, values.loops, strict=True)):
        if loop not in read_by_weights:
            fits = not theirs or roles(theirs) == [-rank]
        elif loop not in read_by_values:
            fits = not any(factor.in_cache for factor in ours)
        else:
            fits = roles(ours) == roles(theirs)
        if not fits:
            return False
    return weights.loops[weights.op.reduction_loops[0]] == (entry,)


def _varying(step: _Step) -> Iterator[_Factor]:
    """The factors along which an op's other inputs vary."""
    loops = {op.dim for op in step.op.find_all(linalg.IndexOp)}
    loops.update(*(read.loops for read in step.others))
    return (factor for loop in loops for factor in step.loops[loop])


def _masks(steps: Sequence[_Step]) -> bool:
    """Whether a score that these ops make hugely negative would be so whatever the product was."""
    for step in steps:
        follows = {step.key}
        for op in step.op.body.without_terminator():
            places = [n for n, operand in enumerate(op.operands) if operand in follows]
            if not places:
                continue
            follows.update(op.results)
            if isinstance(op, arith.SelectOp | arith.DivFOp):
                is_tame = places == [0] if isinstance(op, arith.DivFOp) else 0 not in places
            else:
                is_tame = isinstance(op, _TAME) and len(places) == 1
            if not is_tame:
                return False
    return True


_TAME = arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.ExtFOp, arith.TruncFOp, math.TanhOp


def _positions(body: Body, loops: _Axes, at: Mapping[_Factor, Scalar]) -> list[Size]:
    """Where each loop is, if its factors are `at` these positions."""
    positions = []
    for factors in loops:
        known = [factor for factor in factors if factor in at]
        sizes = [factor.size for factor in known]
        found = arrays.offset_of([at[factor] for factor in known], sizes) if known else None
        positions.append(0 if found is None else Expr.of(found.value))
    return positions


def _emitter(body: Body) -> SizeEmitter:
    return SizeEmitter(Builder(body.builder.block, body.builder.location))


def _element(body: Body, read: Access, loops: Sequence[Size]) -> Value:
    emitter = _emitter(body)
    indices = [emitter.value(at_loops(index, loops)) for index in read.indices]
    return body.builder.insert(tensor.ExtractOp(read.tensor, indices)).result


def _converted(body: Body, value: Value, type: Any) -> Value:
    """Undoes the conversions that the search has looked past."""
    if value.type is type:
        return value
    kind = arith.ExtFOp if type is F32 else arith.TruncFOp
    return body.builder.insert(kind(value, type=type)).result


def _inlined(body: Body, step: _Step, at: Mapping[_Factor, Scalar], score: Value) -> Value:
    op, loops = step.op, _positions(body, step.loops, at)
    values = {step.key: _converted(body, score, step.key.type)}
    for key, source, map in zip(op.body.arguments, op.inputs, op.input_maps, strict=False):
        if key is not step.key:
            is_tensor = isinstance(source.type, TensorType)
            values[key] = (
                _element(body, Access(source, map.results), loops) if is_tensor else source
            )
    for inner in op.body.without_terminator():
        if isinstance(inner, linalg.IndexOp):
            values[inner.result] = _emitter(body).value(loops[inner.dim])
        else:
            body.builder.insert(inner.clone(values))
    last = op.body.terminator.operands[0]
    return values.get(last, last)
