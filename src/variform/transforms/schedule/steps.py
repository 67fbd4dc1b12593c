"""What each Transform op does. These are thin wrappers around the functions in `kernel`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from variform.dialects import scf, transform, transform_tune, transform_variform
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.diagnostics import Diagnostic, IRError, report
from variform.transforms.kernel.prefetching import prefetch_panels
from variform.transforms.kernel.specializing import specialize
from variform.transforms.kernel.structure import Inapplicable, root_of
from variform.transforms.kernel.tiling import Tiling, fusable_loops, tile
from variform.transforms.kernel.vectorizing import vectorize
from variform.transforms.schedule.state import Payload, State

# Takes a Transform op, and gives the payload of each of its results.
Step = Callable[[Any, State], Sequence[Payload]]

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


def _constant(op: transform.ParamConstantOp, state: State) -> Sequence[Payload]:
    return [[op.value]]


def _knob(op: transform_tune.KnobOp, state: State) -> Sequence[Payload]:
    if op.selected is None:
        message = f'non-deterministic choice "{op.label}" is only resolved through providing'
        raise IRError(op.location, f"{message} a `selected` attr")
    return [[op.selected]]


def _remark(op: transform.EmitParamAsRemarkOp, state: State) -> Sequence[Payload]:
    report(
        Diagnostic(
            "remark", op.location, ", ".join(map(AttributePrinter().attribute, state[op.param]))
        )
    )
    return []


def _match(op: transform.MatchOp, state: State) -> Sequence[Payload]:
    inside = [nested for target in state[op.target] for nested in target.walk()]
    return [[found for found in inside if op.ops is None or found.name in op.ops]]


def _match_root(op: transform_variform.MatchRootOp, state: State) -> Sequence[Payload]:
    roots = map(root_of, payload_of(state, op.kernel, FuncOp))
    return [[root for root in roots if root is not None]]


def _split(op: transform_variform.SplitByReductionOp, state: State) -> Sequence[Payload]:
    targets = payload_of(state, op.target, GenericOp)
    return [
        [t for t in targets if t.reduction_loops],
        [t for t in targets if not t.reduction_loops],
    ]


def _product(op: transform_variform.ProductOp, state: State) -> Sequence[Payload]:
    return [[IntegerAttr(state.integer(op.lhs, op) * state.integer(op.rhs, op))]]


def _tile_each(
    op: transform.TilingOp, state: State, apply: Callable[[GenericOp, list[int]], Tiling]
) -> Sequence[Payload]:
    sizes = [state.integer(size, op) for size in op.sizes]
    tilings = [apply(target, sizes) for target in payload_of(state, op.target, GenericOp)]
    return [[each.tiled for each in tilings], [loop for each in tilings for loop in each.loops]]


def _tile(op: transform_variform.TileOp, state: State) -> Sequence[Payload]:
    def apply(target: GenericOp, sizes: list[int]) -> Tiling:
        return tile(target, trailing_sizes(target, target.parallel_loops, sizes))

    return _tile_each(op, state, apply)


def _tile_and_fuse(op: transform.TilingOp, state: State) -> Sequence[Payload]:
    def apply(target: GenericOp, sizes: list[int]) -> Tiling:
        sizes = trailing_sizes(target, fusable_loops(target), sizes)
        parallel = isinstance(op, transform_variform.DistributeOp)
        return tile(target, sizes, fuse=True, parallel=parallel)

    return _tile_each(op, state, apply)


def _leading_sizes(target: GenericOp, sizes: list[int]) -> list[int]:
    if len(sizes) > target.loop_count:
        raise Inapplicable(f"it has {len(sizes)} sizes for {target.loop_count} loops")
    return sizes + [0] * (target.loop_count - len(sizes))


def _tile_using_forall(op: transform.TileUsingForallOp, state: State) -> Sequence[Payload]:
    return _tile_each(op, state, lambda t, sizes: tile(t, _leading_sizes(t, sizes), parallel=True))


def _tile_using_for(op: transform.TileUsingForOp, state: State) -> Sequence[Payload]:
    sizes = [state.integer(size, op) for size in op.sizes]
    tilings = [tile(t, _leading_sizes(t, sizes)) for t in payload_of(state, op.target, GenericOp)]
    depths = range(len(op.loops))
    loops = [[each.loops[depth] for each in tilings if depth < len(each.loops)] for depth in depths]
    return [[each.tiled for each in tilings], *loops]


def _specialize(op: transform_variform.SpecializeOp, state: State) -> Sequence[Payload]:
    # Inner loops first: specializing a loop copies what is in it.
    loops = payload_of(state, op.loops, scf.ForOp)
    for loop in sorted(loops, key=lambda loop: -len(list(loop.ancestors()))):
        specialize(loop, state.integer(op.step, op))
    return []


def _vectorize(op: transform_variform.VectorizeOp, state: State) -> Sequence[Payload]:
    lanes, unroll = state.integer(op.reduction_lanes, op, 1), state.integer(op.unroll, op, 1)
    for target in payload_of(state, op.target, GenericOp):
        vectorize(target, lanes, unroll)
    return []


def _prefetch(op: transform_variform.PrefetchOp, state: State) -> Sequence[Payload]:
    for target in state[op.target]:
        prefetch_panels(target, state.integer(op.lines, op))
    return []


STEPS: Mapping[type[Operation], Step] = {
    transform.ParamConstantOp: _constant,
    transform.EmitParamAsRemarkOp: _remark,
    transform.MatchOp: _match,
    transform.TileUsingForOp: _tile_using_for,
    transform.TileUsingForallOp: _tile_using_forall,
    transform_tune.KnobOp: _knob,
    transform_variform.MatchRootOp: _match_root,
    transform_variform.SplitByReductionOp: _split,
    transform_variform.ProductOp: _product,
    transform_variform.TileOp: _tile,
    transform_variform.TileAndFuseOp: _tile_and_fuse,
    transform_variform.DistributeOp: _tile_and_fuse,
    transform_variform.SpecializeOp: _specialize,
    transform_variform.VectorizeOp: _vectorize,
    transform_variform.PrefetchOp: _prefetch,
}
