"""Lowering loads and stores."""

from collections.abc import Sequence
from functools import partial

from variform.codegen.spirv.conversion.interface import element_pointer
from variform.codegen.spirv.conversion.lowering import Rule, Site
from variform.codegen.spirv.conversion.terms import Code, Term
from variform.dialects import memref, vector
from variform.dialects.interfaces import shaped_type
from variform.dialects.spirv import arithmetic as alu
from variform.dialects.spirv import ops
from variform.dialects.spirv.types import PointerType
from variform.ir.core import Operation, Value
from variform.ir.types import I1, I32, FloatType, MemRefType, VectorType, byte_width, element_type

_WORD_BYTES = 4


class _Buffer:
    """The buffer that one op accesses. Each access emits where its `index` term does."""

    def __init__(self, site: Site, original: Value) -> None:
        assert isinstance(original.type, MemRefType)
        self._site, self._numbers = site, site.kernel.numbers
        self._element = element_type(original.type.element)
        self._stored = site.kernel.converter.stored_type(original.type)
        self._is_packed = site.kernel.converter.is_packed(original.type)
        self._binding = site.kernel.bindings.get(site.op)
        self.takes_vectors = (
            site.op in site.kernel.aligned
            and not self._is_packed
            and not isinstance(self._stored, VectorType)
        )

    def _pointer(self, index: Term, lanes: int) -> Term:
        code = index.code
        if lanes == 1:
            return element_pointer(code.term(self._site.adaptor.buffer), index)
        assert self._binding is not None
        view = self._site.kernel.interface.binding(
            code, self._binding.number, VectorType((lanes,), self._stored), self._binding.is_written
        )
        return element_pointer(view, index >> lanes.bit_length() - 1)

    def _packed_place(self, index: Term) -> tuple[Term, Term]:
        """The word that holds an element, and the position of its lowest bit."""
        size = byte_width(self._element)
        per_word = _WORD_BYTES // size
        position = (index & per_word - 1).convert(alu.SConvertOp, I32) * (8 * size)
        return self._pointer(index >> per_word.bit_length() - 1, 1), position

    def load(self, index: Term, lanes: int = 1) -> Term:
        code, numbers = index.code, self._numbers
        if self._is_packed:
            pointer, position = self._packed_place(index)
            word = code.emit(ops.LoadOp, pointer).shift_right_unsigned(position)
            return numbers.from_word(word, self._element)
        stored = code.emit(ops.LoadOp, self._pointer(index, lanes))
        if self._element is I1:
            return ~stored.convert(alu.SConvertOp, I32).equals(0)
        return self._converted(stored, to_memory=False)

    def _converted(self, term: Term, to_memory: bool) -> Term:
        """A target may have a narrow type in memory, and not as a value."""
        held = element_type(self._numbers.held(self._element))
        kind = alu.FConvertOp if isinstance(held, FloatType) else alu.SConvertOp
        return term.convert(kind, element_type(self._stored) if to_memory else held)

    def store(self, index: Term, value: Term, lanes: int = 1) -> None:
        code = index.code
        value = value if value.code is code else type(value)(code, value.value)
        if self._is_packed:
            self._store_packed(index, self._numbers.to_word(value, self._element))
        else:
            stored = self._converted(value.as_number() if value.element is I1 else value, True)
            code.insert(ops.StoreOp, self._pointer(index, lanes), stored)

    def _store_packed(self, index: Term, bits: Term) -> None:
        code = index.code
        pointer, position = self._packed_place(index)
        others = ~(code.constant((1 << 8 * byte_width(self._element)) - 1) << position)
        assert isinstance(pointer.type, PointerType)
        if pointer.type.storage_class == "Function":
            word = code.emit(ops.LoadOp, pointer) & others | bits << position
            code.insert(ops.StoreOp, pointer, word)
            return
        # Other threads may be writing the word's other elements.
        is_shared = pointer.type.storage_class == "Workgroup"
        scope = "Workgroup" if is_shared else self._site.kernel.interface.device_scope
        code.insert(ops.AtomicAndOp, pointer, scope, "None", others)
        code.insert(ops.AtomicOrOp, pointer, scope, "None", bits << position)


def _lane_indices(site: Site, count: int) -> list[Term]:
    base = site.term(site.adaptor.indices[0])
    if isinstance(site.op, vector.GatherOp | vector.ScatterOp):
        offsets = site.term(site.adaptor.offsets).lanes()
        return [base + offset.convert(alu.SConvertOp, base.type) for offset in offsets]
    return [base + lane if lane else base for lane in range(count)]


def _load(op: memref.LoadOp, site: Site) -> Term:
    return _Buffer(site, op.buffer).load(site.term(site.adaptor.indices[0]))


def _store(op: memref.StoreOp, site: Site) -> None:
    value, _, index = site.operands
    _Buffer(site, op.buffer).store(index, value)


def _load_vector(op: vector.LoadOp, site: Site) -> Term:
    buffer, count = _Buffer(site, op.buffer), shaped_type(op.result).element_count
    if buffer.takes_vectors:
        return buffer.load(site.term(site.adaptor.indices[0]), count)
    return site.code.vector([buffer.load(index) for index in _lane_indices(site, count)])


def _store_vector(op: vector.StoreOp, site: Site) -> None:
    buffer, (value, _, first) = _Buffer(site, op.buffer), site.operands
    count = shaped_type(op.value).element_count
    if buffer.takes_vectors:
        buffer.store(first, value, count)
    else:
        for index, lane in zip(_lane_indices(site, count), value.lanes(), strict=True):
            buffer.store(index, lane)


def _load_masked(op: vector.MaskedLoadOp | vector.GatherOp, site: Site) -> Term:
    """A lane that is left out reads element 0 in place of its own, which needs no branch."""
    buffer, mask = _Buffer(site, op.buffer), site.term(site.adaptor.mask)
    indices = _lane_indices(site, shaped_type(op.result).element_count)
    if mask.known == 1:
        return site.code.vector([buffer.load(index) for index in indices])
    safe = [used.choose(index, 0) for used, index in zip(mask.lanes(), indices, strict=True)]
    loaded = site.code.vector([buffer.load(index) for index in safe])
    return mask.choose(loaded, site.term(site.adaptor.pass_through))


def _store_masked(op: vector.MaskedStoreOp | vector.ScatterOp, site: Site) -> None:
    buffer, values = _Buffer(site, op.buffer), site.term(site.adaptor.value).lanes()
    mask: Sequence[Term] = site.term(site.adaptor.mask).lanes()

    def store(index: Term, value: Term, code: Code) -> None:
        buffer.store(code.term(index.value), value)

    for used, index, value in zip(mask, _lane_indices(site, len(values)), values, strict=True):
        if used.known == 1:
            buffer.store(index, value)
        else:
            site.code.when(used, partial(store, index, value))


def _allocate(op: memref.AllocaOp, site: Site) -> Term:
    type = site.kernel.converter.convert(op.result.type)
    assert isinstance(type, PointerType)
    if type.storage_class == "Workgroup":
        return site.kernel.interface.shared_memory(site.code, type)
    return site.code.emit(ops.VariableOp, "Function", type=type)


MEMORY_RULES: dict[type[Operation], Rule] = {
    memref.AllocaOp: _allocate,
    memref.LoadOp: _load,
    memref.StoreOp: _store,
    vector.LoadOp: _load_vector,
    vector.StoreOp: _store_vector,
    vector.MaskedLoadOp: _load_masked,
    vector.GatherOp: _load_masked,
    vector.MaskedStoreOp: _store_masked,
    vector.ScatterOp: _store_masked,
}
