"""State that only grows, such as a decoder's keys and values, appended in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from variform.builder import Scalar, Tensor, TensorBuilder, arrays, control
from variform.builder.attention import BLOCK
from variform.builder.dtypes import FLOAT16, FLOAT32, DType, ir_type
from variform.builder.procedures import either_form, procedure
from variform.builder.views import Append, appended_to, element_users, replace_op
from variform.dialects import tensor
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, product
from variform.ir.passes import Pass
from variform.ir.types import BF16, DYNAMIC, F16, TensorType, dtype_of
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph.cached_attention import find_attention
from variform.transforms.graph.normalize import ResolveSizes
from variform.transforms.ports import Port, inputs_of, outputs_of, set_ports

_NARROW_CACHES = {"f16": F16, "bf16": BF16, "int8": F16, "int4": F16}


@dataclass(frozen=True)
class AppendInPlace(Pass):
    """Replaces each state that is concatenated with new entries by storage that has room for them.

    Attention over such caches reads them where they are. `precision` may narrow those.
    """

    name = "append-in-place"
    precision: str = "f32"

    def run(self, root: Operation) -> None:
        for function in root.find_all(FuncOp):
            if any(port.state == "value" for port in inputs_of(function)):
                narrow = _NARROW_CACHES.get(self.precision)
                _rewrite(function, dtype_of(narrow) if narrow else None)


@dataclass(eq=False)
class _Cache:
    """Its storage is in blocks of entries. In one of `keys`, the entries are the last axis."""

    given: Port
    result: Port
    append: Append
    dtype: DType
    keys: bool = False

    def stored(self, sizes: Sequence[Any], blocks: Any) -> list[Any]:
        outer, inner = sizes[: self.append.axis], sizes[self.append.axis + 1 :]
        return [*outer, blocks, *inner, BLOCK] if self.keys else [*outer, blocks, BLOCK, *inner]


class _Group(NamedTuple):
    """Caches that grow together. A tensor of no elements carries their length, as a size."""

    caches: list[_Cache]
    length: Port
    storage: list[Port]


def _rewrite(function: FuncOp, narrow: DType | None) -> None:
    inputs, outputs = inputs_of(function), outputs_of(function)
    count = sum(port.state is not None for port in inputs)
    pairs = dict(zip(inputs[-count:], outputs[-count:], strict=True))
    caches: dict[Value, _Cache] = {
        append.result: _Cache(given, result, append, dtype_of(shaped_type(given.value).element))
        for given, result in pairs.items()
        if (append := appended_to(result.value)) and _only_grows(given, append)
    }
    attentions = find_attention({value: cache.append.axis for value, cache in caches.items()})
    for attention in attentions:
        caches[attention.keys].keys = True
        for cache in caches[attention.keys], caches[attention.values]:
            cache.dtype = narrow if narrow and cache.dtype == FLOAT32 else cache.dtype
    by_growth: dict[Size, list[_Cache]] = {}
    for cache in caches.values():
        del pairs[cache.given]
        by_growth.setdefault(cache.append.added, []).append(cache)
    # All lengths are replaced before any size is read.
    groups = [_add_arguments(function, members) for members in by_growth.values()]
    ResolveSizes().run(function)
    storage: dict[Value, Value] = {}
    for group in groups:
        pairs |= _append_all(group, storage)
    for attention in attentions:
        attention.rewrite(storage[attention.keys], storage[attention.values])
    for present, cache in caches.items():
        builder = TensorBuilder(Builder.before(cache.append.result.owner))
        entries = _entries(cache, builder.adopt(storage[present]), shape_of(present))
        replace_op(cache.append.result.owner, [entries.value])
    results = [*outputs_of(function)[:-count], *pairs.values()]
    function.entry.terminator.set_operands(port.value for port in results)
    eliminate_dead_code(function)
    set_ports(function, [*inputs[:-count], *pairs], results)


def _only_grows(given: Port, append: Append) -> bool:
    """Whether a state starts empty, and nothing but the concatenation reads it."""
    is_open = shaped_type(given.value).shape[append.axis] == DYNAMIC
    return append.past is given.value and is_open and len(element_users(given.value)) == 1


def _add_arguments(function: FuncOp, caches: list[_Cache]) -> _Group:
    """Leaves of each past only its sizes."""
    entry, first = function.entry, caches[0]
    sizes = SizeEmitter(Builder(entry, function.location, entry.first))
    name = f"{first.given.name} length"
    marker = entry.add_argument(TensorType((DYNAMIC, 0), ir_type(FLOAT32)))
    group = _Group(caches, Port(marker, name, "float32", (name, 0), "length"), [])
    for cache in caches:
        type, axis = shaped_type(cache.given.value), cache.append.axis
        static = [n if isinstance(n, int) else DYNAMIC for n in cache.given.dims]
        stored = TensorType(tuple(cache.stored(static, DYNAMIC)), ir_type(cache.dtype))
        argument = entry.add_argument(stored)
        dims = cache.stored(cache.given.dims, f"{first.given.name} blocks")
        group.storage.append(
            Port(argument, cache.given.name, cache.dtype.name, (*dims,), "storage")
        )
        own = list(shape_of(argument))
        del own[-1 if cache.keys else axis + 1]
        own[axis] = shape_of(marker)[0]
        open_sizes = [
            sizes.value(n) for n, at in zip(own, type.shape, strict=True) if at == DYNAMIC
        ]
        cache.given.value.replace_uses(sizes.builder.emit(tensor.EmptyOp(open_sizes, type=type)))
    return group


def _append_all(group: _Group, storage: dict[Value, Value]) -> dict[Port, Port]:
    """Gives the output of each new input, and adds to `storage` what now holds each cache."""
    first = min(group.caches, key=lambda cache: _position(cache.append.result.owner))
    builder = TensorBuilder(Builder.before(first.append.result.owner))
    length = builder.adopt(group.length.value).shape[0]
    total = length + builder.adopt(first.append.new).shape[first.append.axis]
    olds = [builder.adopt(port.value) for port in group.storage]
    blocks = olds[0].shape[group.caches[0].append.axis]
    # The signature gives them one symbol, so they have one size.
    olds = [
        builder.with_shape(old, arrays.replaced(old.shape, cache.append.axis, blocks))
        for old, cache in zip(olds, group.caches, strict=True)
    ]

    def doubled() -> list[Tensor]:
        count = builder.host.maximum(2 * blocks, ceildiv(total, BLOCK))
        shapes = (
            arrays.replaced(old.shape, cache.append.axis, count)
            for old, cache in zip(olds, group.caches, strict=True)
        )
        return [
            arrays.insert(old, builder.empty(shape, old.dtype), [0] * old.rank)
            for old, shape in zip(olds, shapes, strict=True)
        ]

    roomy = control.branch(builder, builder.host.less(blocks * BLOCK, total), doubled, lambda: olds)
    marker = builder.empty([total, 0], FLOAT32)
    results = {group.length: _result(group.length, marker.value)}
    for cache, port, whole in zip(group.caches, group.storage, roomy, strict=True):
        at = TensorBuilder(Builder.before(cache.append.result.owner))
        at.adopt(group.length.value)
        new, axis = _narrowed(at.adopt(cache.append.new), cache.dtype), cache.append.axis
        room = at.adopt(whole.value).shape[axis]
        whole = at.with_shape(at.adopt(whole.value), cache.stored(new.shape, room))
        appended = _with_keys(whole, new, length) if cache.keys else _with(whole, new, axis, length)
        storage[cache.append.result] = at.with_shape(appended, whole.shape).value
        results[port] = _result(port, storage[cache.append.result])
    return results


def _position(op: Operation) -> int:
    assert op.block is not None
    return list(op.block).index(op)


def _result(port: Port, value: Value) -> Port:
    dims = tuple("?" if size == DYNAMIC else size for size in shaped_type(value).shape)
    return Port(value, port.name, port.dtype, dims)


def _narrowed(new: Tensor, dtype: DType) -> Tensor:
    if dtype == FLOAT16 != new.dtype:
        new = new.clamp(float(np.finfo(FLOAT16).min), float(np.finfo(FLOAT16).max))
    return new.astype(dtype, elidable=False)


def _unblocked(storage: Tensor, axis: int) -> Tensor:
    shape = storage.shape
    return arrays.reshape(storage, [*shape[:axis], shape[axis] * BLOCK, *shape[axis + 2 :]])


def _with(storage: Tensor, new: Tensor, axis: int, length: Size) -> Tensor:
    starts = arrays.replaced([0] * new.rank, axis, length)
    return arrays.reshape(arrays.insert(new, _unblocked(storage, axis), starts), storage.shape)


def _with_keys(storage: Tensor, new: Tensor, length: Size) -> Tensor:
    builder, (*outer, count, depth) = new.builder, new.shape
    heads, blocks = product(outer), storage.shape[-3]
    whole = arrays.reshape(storage, [heads, blocks, depth, BLOCK])
    new = arrays.reshape(new, [heads, count, depth])

    def in_turn() -> list[Tensor]:
        with procedure(builder, heads) as steps:
            keys = steps.update(whole)
            with steps.count(0, count) as entry, steps.count(0, depth) as feature:
                place = entry + length
                keys[steps.row, place / BLOCK, feature, place % BLOCK] = new[
                    steps.row, entry, feature
                ]
        return steps.results

    def by_blocks() -> list[Tensor]:
        first = length // BLOCK

        def element(head: Scalar, block: Scalar, feature: Scalar, lane: Scalar) -> Scalar:
            entry = block * BLOCK + lane - length % BLOCK
            added = new[head, entry.clamp(0, count - 1), feature]
            return (entry < 0).select(whole[head, block + first, feature, lane], added)

        touched = builder.host.minimum(ceildiv(length + count, BLOCK) - first, count * 2)
        part = builder.generate([heads, touched, depth, BLOCK], element)
        return [arrays.insert(part, whole, [0, first, 0, 0])]

    return arrays.reshape(either_form(new, in_turn, by_blocks)[0], storage.shape)


def _entries(cache: _Cache, storage: Tensor, shape: Sequence[Size]) -> Tensor:
    """The cache as the model has it, for any other reader."""
    axis, dtype = cache.append.axis, dtype_of(shaped_type(cache.append.result).element)
    for size in shape:
        storage.builder.host.assume(size, low=0)
    if not cache.keys:
        return arrays.narrow(_unblocked(storage, axis), axis, 0, shape[axis]).astype(dtype)

    def element(*index: Scalar) -> Scalar:
        *outer, entry, feature = index
        return storage[[*outer, entry / BLOCK, feature, entry % BLOCK]].astype(dtype)

    return storage.builder.generate(shape, element)
