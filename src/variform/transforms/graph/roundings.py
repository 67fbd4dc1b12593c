"""Leaving out the roundings to 16 bits between one op of a model and the next.

A value that is narrowed and widened again may skip both steps if either has `flow.elidable`.
"""

from typing import NamedTuple

from variform.builder.generics import widened
from variform.builder.views import consumers
from variform.dialects import arith, flow, linalg, tensor
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.attributes import UNIT
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.types import BF16, F16, F32, TensorType, with_element
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph import roles
from variform.transforms.graph.fusion import FoldCopies
from variform.transforms.graph.nests import Nest


class _Unrounded(NamedTuple):
    """The f32 values behind narrow ones. `is_elidable` says that any reader may take them."""

    value: Value
    is_elidable: bool


_Twins = dict[Value, _Unrounded]


class KeepIntermediatesWide(Pass):
    """Has ops read the f32 values behind their 16-bit operands, through whatever moved them.

    The factors of a product keep their rounding for now: a GPU's matrix units need it.
    """

    name = "keep-intermediates-wide"

    def run(self, root: Operation) -> None:
        if not any(map(_is_elidable, root.walk())):
            return
        twins: _Twins = {}
        for op in root.walk():
            if isinstance(op, linalg.GenericOp):
                _read_twins(op, twins, only_to_widen=True)
                if not _makes_factor(op):
                    _drop_roundings(op)
            if len(op.results) == 1 and _is_narrow(op.results[0]) and (twin := _twin(op, twins)):
                twins[op.results[0]] = twin
        eliminate_dead_code(root)


class DropRoundings(Pass):
    """Skips each narrowing that is widened again, where either step allows it."""

    name = "drop-roundings"

    def run(self, root: Operation) -> None:
        if _drop_roundings(root):
            eliminate_dead_code(root)
            FoldCopies().run(root)


def _is_elidable(op: Operation) -> bool:
    return flow.ELIDABLE in op.attributes


def _is_narrow(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.element in (F16, BF16)


def _drop_roundings(root: Operation) -> bool:
    has_changed = False
    for widening in root.find_all(arith.ExtFOp):
        match widening.operand.producer:
            case arith.TruncFOp(operand=wide) as narrowing if wide.type is widening.result.type:
                if _is_elidable(narrowing) or _is_elidable(widening):
                    widening.result.replace_uses(wide)
                    has_changed = True
    return has_changed


def _makes_factor(op: linalg.GenericOp) -> bool:
    pending: list[Value] = list(op.results)
    while pending:
        for nest in filter(None, map(Nest.of, consumers(pending.pop()))):
            if nest.contraction:
                return True
            if nest.is_elementwise and roles.only_moves_data(nest):
                pending.append(nest.result)
    return False


def _read_twins(op: linalg.GenericOp, twins: _Twins, only_to_widen: bool) -> None:
    """Makes an op read f32 tensors in place of narrow ones, and round their elements itself."""
    reads: list[tuple[Operation, int, Value]] = [
        *((op, at, op.body.arguments[at]) for at in range(len(op.inputs))),
        *((extract, 0, extract.result) for extract in op.find_all(tensor.ExtractOp)),
    ]
    for reader, position, element in reads:
        if (twin := twins.get(reader.operands[position])) is None:
            continue
        widenings = [user for user in element.users if isinstance(user, arith.ExtFOp)]
        if only_to_widen and not any(twin.is_elidable or _is_elidable(w) for w in widenings):
            continue
        reader.set_operand(position, twin.value)
        narrow, element.type, users = element.type, F32, set(element.users)
        narrowing = arith.TruncFOp(element, type=narrow)
        if twin.is_elidable:
            narrowing.attributes[flow.ELIDABLE] = UNIT
        builder = Builder.before(next(iter(op.body))) if reader is op else Builder.after(reader)
        element.replace_uses(builder.emit(narrowing), users.__contains__)


def _twin(op: Operation, twins: _Twins) -> _Unrounded | None:
    """The same op, giving what it has before it rounds."""
    builder = Builder.before(op)
    if isinstance(op, linalg.GenericOp):
        is_plain = not op.reduction_loops and not op.body.arguments[-1].users
        return _twin_of_generic(op, twins) if is_plain else None
    known = [twins[operand] for operand in op.operands if operand in twins]
    is_move = isinstance(op, flow.ViewOp | tensor.ExtractSliceOp | tensor.InsertSliceOp)
    if not known or not is_move:
        return None
    operands = [
        twins[each].value if each in twins else _widened(builder, each) for each in op.operands
    ]
    wide = op.create(operands, [with_element(op.results[0].type, F32)], op.attributes)
    return _Unrounded(builder.emit(wide), all(twin.is_elidable for twin in known))


def _widened(builder: Builder, value: Value) -> Value:
    if not _is_narrow(value):
        return value
    if isinstance(value.producer, tensor.EmptyOp):
        return SizeEmitter(builder).empty(shape_of(value), F32)
    return widened(builder, value)


def _twin_of_generic(op: linalg.GenericOp, twins: _Twins) -> _Unrounded | None:
    builder = Builder.before(op)
    twin = builder.insert(op.clone())
    _read_twins(twin, twins, only_to_widen=False)
    narrowings: list[Operation] = []
    end = Builder.before(twin.body.terminator)

    def unrounded(value: Value) -> Value:
        match value.producer:
            case arith.TruncFOp(operand=wide) as narrowing if wide.type is F32:
                narrowings.append(narrowing)
                return wide
            case arith.SelectOp(operands=(condition, *sides)):
                return end.emit(arith.SelectOp(condition, *map(unrounded, sides)))
        return end.emit(arith.ExtFOp(value, type=F32))

    twin.body.terminator.set_operand(0, unrounded(twin.body.terminator.operands[0]))
    if not narrowings:
        twin.erase()
        return None
    twin.outputs = [_widened(Builder.before(twin), twin.outputs[0])]
    twin.body.arguments[-1].type, twin.results[0].type = F32, twin.outputs[0].type
    return _Unrounded(twin.results[0], all(map(_is_elidable, narrowings)))
