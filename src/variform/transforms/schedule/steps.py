"""What our own Transform ops do. These are thin wrappers around the functions in `kernel`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from variform.dialects import flow, scf
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.dialects.transform import base
from variform.dialects.transform import kernel as kernel_ops
from variform.dialects.transform.model import BuildOp
from variform.ir.attributes import IntegerAttr
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.transforms.graph.decisions import observe, request, ways_of
from variform.transforms.kernel.halving import widen_factor, widen_panels
from variform.transforms.kernel.lanewise import vectorize_loop
from variform.transforms.kernel.ordering import order_words
from variform.transforms.kernel.prefetching import prefetch_panels
from variform.transforms.kernel.preparing import is_product
from variform.transforms.kernel.specializing import peel_ends, specialize
from variform.transforms.kernel.structure import Inapplicable, root_of
from variform.transforms.kernel.tiling import (
    Tiling,
    fusable_loops,
    size_within,
    tile,
    tile_reduction,
)
from variform.transforms.kernel.vectorizing import vectorize
from variform.transforms.schedule.state import Payload, State
from variform.transforms.schedule.state import Step as Step
from variform.transforms.schedule.upstream_steps import UPSTREAM_STEPS

_Op = TypeVar("_Op", bound=Operation)


def payload_of(state: State, handle: Value, kind: type[_Op]) -> Sequence[_Op]:
    for op in state[handle]:
        if not isinstance(op, kind):
            raise Inapplicable(f"it takes '{kind.name}', not '{op.name}'")
    return state[handle]


def trailing_sizes(op: GenericOp, loops: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """A size for each of an op's loops: `sizes` line up with the last of `loops`."""
    padded = [*reversed(sizes), *list(sizes[:1]) * len(loops)]
    chosen = dict(zip(reversed(loops), padded, strict=False))
    return [chosen.get(loop, 0) for loop in range(op.loop_count)]


def _match_root(op: kernel_ops.MatchRootOp, state: State) -> Sequence[Payload]:
    roots = map(root_of, payload_of(state, op.kernel, FuncOp))
    return [[root for root in roots if root is not None]]


def _split(op: kernel_ops.SplitByReductionOp, state: State) -> Sequence[Payload]:
    targets = payload_of(state, op.target, GenericOp)
    return [
        [t for t in targets if t.reduction_loops],
        [t for t in targets if not t.reduction_loops],
    ]


def _product(op: kernel_ops.ProductOp, state: State) -> Sequence[Payload]:
    return [[IntegerAttr(state.integer(op.lhs, op) * state.integer(op.rhs, op))]]


def _split_by_reuse(op: kernel_ops.SplitByReuseOp, state: State) -> Sequence[Payload]:
    targets = payload_of(state, op.target, GenericOp)
    products = [target for target in targets if is_product(target)]
    return [products, [target for target in targets if target not in products]]


def _tile_each(
    op: base.TilingOp, state: State, apply: Callable[[GenericOp, list[int]], Tiling]
) -> Sequence[Payload]:
    sizes = [state.integer(size, op) for size in op.sizes]
    tilings = [apply(target, sizes) for target in payload_of(state, op.target, GenericOp)]
    return [[each.tiled for each in tilings], [loop for each in tilings for loop in each.loops]]


def _tile(op: kernel_ops.TileOp, state: State) -> Sequence[Payload]:
    def apply(target: GenericOp, sizes: list[int]) -> Tiling:
        return tile(target, trailing_sizes(target, target.parallel_loops, sizes))

    return _tile_each(op, state, apply)


def _tile_and_fuse(op: base.TilingOp, state: State) -> Sequence[Payload]:
    def apply(target: GenericOp, sizes: list[int]) -> Tiling:
        loops = fusable_loops(target)
        aligned = list[Size](trailing_sizes(target, loops, sizes))
        if not isinstance(op, kernel_ops.DistributeOp):
            return tile(target, aligned, fuse=True)
        if (steps := state.integer(op.within, op)) > 0 and 0 < len(sizes) - 1 <= len(loops):
            loop, *inner = loops[1 - len(sizes) :]
            aligned[loop] = size_within(target, aligned, loop, inner, steps)
        return tile(target, aligned, fuse=True, parallel=True)

    return _tile_each(op, state, apply)


def _tile_reduction(op: kernel_ops.TileReductionOp, state: State) -> Sequence[Payload]:
    terms = state.integer(op.terms, op)
    slabs = [tile_reduction(target, terms) for target in payload_of(state, op.target, GenericOp)]
    return [[slab for slab, _ in slabs], [fill for _, fills in slabs for fill in fills]]


def _widen_factor(op: kernel_ops.WidenFactorOp, state: State) -> Sequence[Payload]:
    for target in state[op.target]:
        for product in target.find_all(GenericOp):
            widen_factor(product)
    return []


def _widen_panels(op: kernel_ops.WidenPanelsOp, state: State) -> Sequence[Payload]:
    for kernel in payload_of(state, op.kernel, FuncOp):
        widen_panels(kernel)
    return []


def _order_words(op: kernel_ops.OrderWordsOp, state: State) -> Sequence[Payload]:
    for kernel in payload_of(state, op.kernel, FuncOp):
        order_words(kernel)
    return []


def _specialize(op: kernel_ops.SpecializeOp, state: State) -> Sequence[Payload]:
    # Inner loops first: specializing a loop copies what is in it.
    loops = payload_of(state, op.loops, scf.ForOp)
    outer = {each for loop in loops for each in loop.ancestors() if each is not loop}
    for loop in sorted(loops, key=lambda loop: -len(list(loop.ancestors()))):
        if not (state.integer(op.ends, op) and loop not in outer and peel_ends(loop)):
            specialize(loop, state.integer(op.step, op), state.integer(op.remainder, op))
    return []


def _vectorize(op: kernel_ops.VectorizeOp, state: State) -> Sequence[Payload]:
    lanes, unroll = state.integer(op.reduction_lanes, op, 1), state.integer(op.unroll, op, 1)
    for target in payload_of(state, op.target, GenericOp):
        vectorize(target, lanes, unroll, state.integer(op.chains, op, 1))
    return []


def _vectorize_loops(op: kernel_ops.VectorizeLoopsOp, state: State) -> Sequence[Payload]:
    for kernel in payload_of(state, op.kernel, FuncOp):
        for loop in kernel.find_all(scf.ForOp):
            if flow.LANEWISE in loop.attributes:
                vectorize_loop(loop, state.integer(op.lanes, op))
    return []


def _prefetch(op: kernel_ops.PrefetchOp, state: State) -> Sequence[Payload]:
    for target in state[op.target]:
        prefetch_panels(target, state.integer(op.lines, op))
    return []


def _build(op: BuildOp, state: State) -> Sequence[Payload]:
    if not (ways := ways_of(op.label)):
        op.fail(f"knows no decision {op.label!r}; `variform schedule` lists a model's")
    if op.way not in ways:
        op.fail(f"knows no way {op.way!r}; choose from {', '.join(ways)}")
    for model in payload_of(state, op.model, ModuleOp):
        request(model, {op.label: ways.index(op.way)})
        if op.range is not None:
            observe(model, flow.RANGES, {op.label: op.range.array})
    return []


STEPS: Mapping[type[Operation], Step] = {
    **UPSTREAM_STEPS,
    BuildOp: _build,
    kernel_ops.MatchRootOp: _match_root,
    kernel_ops.SplitByReductionOp: _split,
    kernel_ops.ProductOp: _product,
    kernel_ops.SplitByReuseOp: _split_by_reuse,
    kernel_ops.TileOp: _tile,
    kernel_ops.TileAndFuseOp: _tile_and_fuse,
    kernel_ops.DistributeOp: _tile_and_fuse,
    kernel_ops.TileReductionOp: _tile_reduction,
    kernel_ops.WidenFactorOp: _widen_factor,
    kernel_ops.WidenPanelsOp: _widen_panels,
    kernel_ops.OrderWordsOp: _order_words,
    kernel_ops.SpecializeOp: _specialize,
    kernel_ops.VectorizeOp: _vectorize,
    kernel_ops.VectorizeLoopsOp: _vectorize_loops,
    kernel_ops.PrefetchOp: _prefetch,
}
