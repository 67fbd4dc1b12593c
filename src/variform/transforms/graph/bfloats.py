"""Narrowing weights, and the factors that they multiply, to bf16. The sums stay in f32."""

from collections.abc import Iterator
from dataclasses import dataclass

from variform.builder.generics import Access, BodyBuilder, generate, widened
from variform.builder.views import Shape, reshape, unreshaped
from variform.dialects import arith, linalg
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import shape_of
from variform.ir.affine import dim, dims
from variform.ir.attributes import Blob, ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Size, terms_of
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import BF16, F32
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph import roles
from variform.transforms.graph.constants import fold_to_constants
from variform.transforms.graph.layers import FEWEST_WEIGHTS, is_table
from variform.transforms.graph.nests import Nest, at_loops, renumbered, step_along
from variform.transforms.graph.precisions import decide_precision, label_of, requested_precisions
from variform.transforms.graph.rewriting import rewrite


@dataclass(frozen=True)
class NarrowToBf16(Pass):
    """Stores products' weights and embeddings in bf16, and rounds the other factors to it.

    With `on_request`, it takes only the layers for which that is requested.
    """

    name = "narrow-to-bf16"
    on_request: bool = False

    def run(self, root: Operation) -> None:
        if self.on_request and "bf16" not in requested_precisions(root).values():
            return
        _narrow_constants(root, "f32" if self.on_request else "bf16")
        copies: dict[tuple[Value, Block | None], Value] = {}
        for nest in _nests(root):
            if (key := _factor_to_narrow(nest)) is not None:
                narrow = _narrow_factor(nest, nest.reads[key], copies)
                _read_widened(nest.with_read(key, narrow), {key: narrow.tensor})
        eliminate_dead_code(root)
        for copy in copies.values():
            _join_producer(copy)
        eliminate_dead_code(root)


def _nests(root: Operation) -> Iterator[Nest]:
    """Each is made when it is due, as rewriting one op changes the operands of the next."""
    return filter(None, map(Nest.of, root.find_all(linalg.GenericOp)))


def _narrowed(builder: Builder, shape: Shape, read: Access) -> Value:
    def element(body: BodyBuilder, at: list[Size]) -> Value:
        return body.emit(arith.TruncFOp(body.read(*read), type=BF16))

    return generate(builder, shape, element)


def _narrowed_whole(builder: Builder, source: Value) -> Value:
    shape = shape_of(source)
    return _narrowed(builder, shape, Access(source, tuple(dims(len(shape)))))


def _read_widened(nest: Nest, tensors: dict[Value, Value]) -> None:
    """Has some reads take their elements from narrow tensors of the same shapes."""
    builder = Builder.before(nest.op)
    casts = {key: Nest.of(widened(builder, narrow).producer) for key, narrow in tensors.items()}
    rewrite(nest, {key: cast for key, cast in casts.items() if cast})


def _narrow_constants(root: Operation, suggested: str) -> None:
    """Every reader of a narrowed constant follows, so that tied weights are stored once."""
    found = (_stored(nest.reads[key]) for nest in _nests(root) for key in _weights(nest))
    labels = {blob: label_of(blob.array) for blob in dict.fromkeys(found) if blob}
    chosen = {b for b, label in labels.items() if _is_wanted(root, label, suggested)}
    narrow: dict[object, ElementsAttr] = {}
    for nest in _nests(root):
        builder, tensors = Builder.before(nest.op), {}
        for key, read in nest.reads.items():
            if (stored := _stored(read)) not in chosen:
                continue
            if stored not in narrow:
                cast = _narrowed_whole(builder, read.tensor).producer
                assert cast is not None
                folded = constant_of(fold_to_constants(cast)[0])
                assert isinstance(folded, ElementsAttr)
                narrow[stored] = folded
            constant = builder.emit(arith.ConstantOp(narrow[stored]))
            tensors[key] = reshape(builder, constant, shape_of(read.tensor))
        if tensors:
            _read_widened(nest, tensors)


def _is_wanted(root: Operation, label: str, suggested: str) -> bool:
    wanted = requested_precisions(root).get(label, suggested)
    return wanted == "bf16" and decide_precision(root, label, suggested) == "bf16"


def _stored(read: Access) -> Blob | None:
    """What identifies a large f32 constant's bytes, in whatever shape; None for other tensors."""
    constant, type = constant_of(read.tensor), shaped_type(read.tensor)
    if not isinstance(constant, ElementsAttr) or constant.is_splat or type.element is not F32:
        return None
    return constant.blob if type.element_count > FEWEST_WEIGHTS else None


def _weights(nest: Nest) -> list[Value]:
    """The keys of a dense product's weights, or of the tables that an op takes whole rows from."""
    if factors := roles.weights_of(nest):
        return [factors[0]] if roles.own_loops(nest, *factors) else []
    return [key for key, read in nest.reads.items() if is_table(nest, read)]


def _factor_to_narrow(nest: Nest) -> Value | None:
    """The f32 factor of a product with bf16 weights, if dot instructions could read both."""
    factors, depth = roles.weights_of(nest), nest.sizes[-1] if nest.sizes else None
    if factors is None or len(nest.reads) != 2 or not isinstance(depth, int) or depth % 2:
        return None
    weights, key = factors
    if weights.type is not BF16 or key.type is not F32 or roles.channel_loop(nest) != nest.rank - 1:
        return None
    read, last = nest.reads[key], len(nest.sizes) - 1
    is_plain = all(isinstance(user, arith.MulFOp) for user in key.users) and nest.is_linear(read)
    if not is_plain or nest.rank - 1 in read.loops or last not in read.loops:
        return None
    if roles.typical(nest.shape[-1]) < roles.PANEL // 2:
        return None
    if not nest.has_window:
        return key
    steps = [*terms_of(read.indices[-1] - dim(last)).values(), shaped_type(read.tensor).shape[-1]]
    is_in_words = read.is_contiguous_along(last) and all(step % 2 == 0 for step in steps)
    return key if is_in_words and not _suits_winograd(nest, read) else None


def _suits_winograd(nest: Nest, image: Access) -> bool:
    """That saves as many multiplications as bf16 units would, on any CPU, but needs f32."""
    steps = (step_along(index, loop) for index in image.indices for loop in range(nest.rank))
    return nest.sizes[nest.rank : -1] == (3, 3) and all(step in (0, 1) for step in steps)


def _narrow_factor(
    nest: Nest, read: Access, copies: dict[tuple[Value, Block | None], Value]
) -> Access:
    """Products share a copy of a whole tensor. A part or a transpose is copied as it is read."""
    builder, count = Builder.before(nest.op), len(nest.sizes)
    is_whole = all(nest.whole_axes(read)) and read.is_contiguous_along(count - 1)
    if is_whole or nest.has_window:
        place = unreshaped(read.tensor), nest.op.block
        if place not in copies:
            copies[place] = _narrowed_whole(builder, place[0])
        return Access(reshape(builder, copies[place], shape_of(read.tensor)), read.indices)
    loops = sorted(read.loops)
    own = renumbered(loops, count)
    part = Access(read.tensor, tuple(at_loops(index, own) for index in read.indices))
    shape = tuple(nest.sizes[loop] for loop in loops)
    return Access(_narrowed(builder, shape, part), tuple(map(dim, loops)))


def _join_producer(copy: Value) -> None:
    """Has the op that computes a factor write bf16, if nothing else reads its result."""
    nest = Nest.of(copy.producer)
    for key, read in nest.reads.items() if nest else ():
        producer = Nest.of(read.tensor.producer)
        if nest and producer and producer.is_elementwise and roles.is_only_for(producer, nest):
            rewrite(nest, {key: producer})
