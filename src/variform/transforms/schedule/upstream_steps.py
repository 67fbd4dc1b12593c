"""What the Transform ops that we share with MLIR do."""

from collections.abc import Callable, Mapping, Sequence

from variform.dialects.linalg import GenericOp, StructuredOp
from variform.dialects.sizes import SizeEmitter, loop_sizes, shape_of
from variform.dialects.tensor import ExtractSliceOp
from variform.dialects.transform import tune, upstream
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.diagnostics import Diagnostic, IRError, report
from variform.ir.expressions import Size
from variform.ir.types import DYNAMIC, TensorType
from variform.transforms.kernel.structure import Inapplicable
from variform.transforms.kernel.tiling import Tiling, tile
from variform.transforms.schedule.state import Payload, State, Step


def _constant(op: upstream.ParamConstantOp, state: State) -> Sequence[Payload]:
    return [[op.value]]


def _knob(op: tune.KnobOp, state: State) -> Sequence[Payload]:
    if op.selected is None:
        message = f'non-deterministic choice "{op.label}" is only resolved through providing'
        raise IRError(op.location, f"{message} a `selected` attr")
    return [[op.selected]]


def _merge(op: upstream.MergeHandlesOp, state: State) -> Sequence[Payload]:
    merged = [entry for handle in op.handles for entry in state[handle]]
    return [list(dict.fromkeys(merged)) if op.deduplicate else merged]


def _split(op: upstream.SplitHandleOp, state: State) -> Sequence[Payload]:
    targets, count = state[op.handle], len(op.parts)
    may_be_short = op.fail_on_payload_too_small is False
    may_be_short |= not targets and op.pass_through_empty_handle is not False
    if len(targets) > count or (len(targets) < count and not may_be_short):
        raise Inapplicable(f"expected to contain {count} payloads but it contains {len(targets)}")
    return [targets[position : position + 1] for position in range(count)]


def _remark_param(op: upstream.EmitParamAsRemarkOp, state: State) -> Sequence[Payload]:
    printer = AttributePrinter()
    text = ", ".join(map(printer.attribute, state[op.param]))
    for place in [op] if op.anchor is None else state[op.anchor]:
        report(Diagnostic("remark", place.location, f"{op.message} {text}" if op.message else text))
    return []


def _remark_at(op: upstream.EmitRemarkAtOp, state: State) -> Sequence[Payload]:
    for target in state[op.target]:
        report(Diagnostic("remark", target.location, op.message))
    return []


def _match(op: upstream.MatchOp, state: State) -> Sequence[Payload]:
    wanted, names = dict(op.op_attrs.entries if op.op_attrs else ()).items(), op.ops
    kind = Operation if op.interface is None else StructuredOp
    found = (each for target in state[op.target] for each in target.find_all(kind))
    named = (each for each in found if names is None or each.name in names)
    return [[each for each in named if wanted <= each.attributes.items()]]


def _structured(state: State, handle: Value) -> Sequence[StructuredOp]:
    for op in state[handle]:
        if not isinstance(op, StructuredOp):
            raise Inapplicable(f"it takes linalg's structured ops, not '{op.name}'")
    if len(set(state[handle])) < len(state[handle]):
        raise Inapplicable("its handle points to one op more than once")
    return state[handle]


def _as_generic(op: StructuredOp) -> GenericOp:
    if isinstance(op, GenericOp):
        return op
    generic = op.generalized()
    op.replace_with(*Builder.before(op).insert(generic).results)
    return generic


def _generalize(op: upstream.GeneralizeOp, state: State) -> Sequence[Payload]:
    return [[_as_generic(target) for target in _structured(state, op.target)]]


def _tile_keeping_name(
    op: StructuredOp, sizes: list[int], apply: Callable[[GenericOp, list[int]], Tiling]
) -> tuple[Operation, list[Operation]]:
    """Tiles an op as a generic, and gives the tile the op's name back where that still fits."""
    maps, loop_count = tuple(op.maps()), len(op.iterators())
    if len(sizes) > loop_count:
        raise Inapplicable(f"it has {len(sizes)} sizes for {loop_count} loops")

    def renamed(generic: GenericOp) -> Operation:
        if isinstance(op, GenericOp) or generic.indexing_maps != maps:
            return generic
        types, regions = [r.type for r in generic.results], generic.regions[: len(op.regions)]
        named = op.create(generic.operands, types, op.attributes, [r.clone({}) for r in regions])
        generic.replace_with(*Builder.before(generic).insert(named).results)
        return named

    generic = _as_generic(op)
    try:
        tiling = apply(generic, sizes + [0] * (loop_count - len(sizes)))
    except Inapplicable:
        renamed(generic)
        raise
    if tiling.loops:
        _slice_whole_inputs(tiling.tiled, tiling.loops[0])
    return renamed(tiling.tiled), tiling.loops


def _slice_whole_inputs(tiled: GenericOp, outermost: Operation) -> None:
    """In MLIR a tile reads a slice of each tensor, even of one that it needs all of."""
    emitter = SizeEmitter(Builder.before(tiled))
    for position, value in enumerate(tiled.inputs):
        if isinstance(value.type, TensorType) and not outermost.defines(value):
            shape = value.type.shape
            sizes = [
                emitter.value(s) if n == DYNAMIC else n
                for n, s in zip(shape, shape_of(value), strict=True)
            ]
            whole = ExtractSliceOp.build(value, [0] * len(shape), sizes)
            tiled.set_operand(position, emitter.builder.emit(whole))


def _tile_using_for(op: upstream.TileUsingForOp, state: State) -> Sequence[Payload]:
    def apply(target: GenericOp, sizes: list[int]) -> Tiling:
        first = op.interchange or ()
        if len(first) > len(sizes):
            raise Inapplicable(f"it interchanges {len(first)} of {len(sizes)} loops")
        return tile(target, sizes, order=[*first, *range(len(first), len(sizes))])

    sizes = [state.integer(size, op) for size in op.sizes]
    tilings = [_tile_keeping_name(each, sizes, apply) for each in _structured(state, op.target)]
    loops = [[nest[at] for _, nest in tilings if at < len(nest)] for at in range(len(op.loops))]
    return [[tiled for tiled, _ in tilings], *loops]


def _tile_using_forall(op: upstream.TileUsingForallOp, state: State) -> Sequence[Payload]:
    def apply(target: GenericOp, sizes: list[int]) -> Tiling:
        if op.static_num_threads:
            sizes = list(map(_share, loop_sizes(target), sizes))
        return tile(target, sizes, parallel=True)

    sizes = [state.integer(size, op) for size in op.sizes]
    tilings = [_tile_keeping_name(each, sizes, apply) for each in _structured(state, op.target)]
    return [[tiled for tiled, _ in tilings], [loop for _, nest in tilings for loop in nest]]


def _share(extent: Size, threads: int) -> int:
    if not threads:
        return 0
    if not isinstance(extent, int):
        raise Inapplicable("num_threads needs loops of static sizes")
    return -(-extent // threads)


UPSTREAM_STEPS: Mapping[type[Operation], Step] = {
    upstream.EmitParamAsRemarkOp: _remark_param,
    upstream.EmitRemarkAtOp: _remark_at,
    upstream.GeneralizeOp: _generalize,
    upstream.MatchOp: _match,
    upstream.MergeHandlesOp: _merge,
    upstream.ParamConstantOp: _constant,
    upstream.SplitHandleOp: _split,
    upstream.TileUsingForOp: _tile_using_for,
    upstream.TileUsingForallOp: _tile_using_forall,
    tune.KnobOp: _knob,
}
