"""Reading `index` arithmetic as expressions, and writing expressions as `index` arithmetic."""

import operator
from collections.abc import Callable, Iterable, Sequence

from variform.dialects import arith, linalg, tensor
from variform.dialects.interfaces import KnowsShape, shaped_type
from variform.dialects.mixed import Mixed
from variform.dialects.tensor.tracing import TensorSize as TensorSize
from variform.dialects.tensor.tracing import known_size, size_on_entry
from variform.ir.attributes import IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Atom, Call, Expr, Size, maximum, minimum
from variform.ir.interning import Attribute, Type
from variform.ir.traits import IsolatedFromAbove, constant_of
from variform.ir.types import DYNAMIC, INDEX, TensorType

INDEX_ARITHMETIC: dict[type[Operation], Callable[[Size, Size], Size]] = {
    arith.AddIOp: operator.add,
    arith.SubIOp: operator.sub,
    arith.MulIOp: operator.mul,
    arith.FloorDivSIOp: operator.floordiv,
    arith.MinSIOp: minimum,
    arith.MaxSIOp: maximum,
}
_WRITERS = {"floordiv": arith.FloorDivSIOp, "min": arith.MinSIOp, "max": arith.MaxSIOp}


def size_of(value: Mixed, known: dict[Value, Size] | None = None) -> Size:
    """An `index` value as an expression over values and `TensorSize`s.

    `known` may say what `linalg.index` ops stand for. It learns what no value's memo can hold.
    """
    if isinstance(value, int):
        return value
    if value.memo is not None:
        return value.memo
    known = {} if known is None else known
    # A chain of arithmetic can be longer than Python's stack is deep.
    pending = [value]
    while pending:
        last = pending[-1]
        if last.memo is not None or last in known:
            pending.pop()
        elif isinstance(found := _read(last, known), list):
            pending += found
        elif _follows_from_memos(last):
            last.memo = found
        else:
            known[last] = found
    return known[value] if value.memo is None else value.memo


def _read(value: Value, known: dict[Value, Size]) -> "Size | list[Value]":
    """A value's expression, or else the values that must be read before it."""
    op = value.producer
    if op is not None and (reader := INDEX_ARITHMETIC.get(type(op))):
        left, right = op.operands
        lhs, rhs = known.get(left, left.memo), known.get(right, right.memo)
        if lhs is None or rhs is None:
            return [left, right]
        if rhs != 0 or reader is not operator.floordiv:
            return reader(lhs, rhs)
    if isinstance(constant := constant_of(value), IntegerAttr):
        return constant.value
    if isinstance(op, tensor.DimOp) and isinstance(axis := size_of(op.axis, known), int):
        size = _traced_size(op.source, axis)
        if not isinstance(size, Value):
            return size
        return [size] if (found := known.get(size, size.memo)) is None else found
    return Expr.of(value)


def _follows_from_memos(value: Value) -> bool:
    """Whether an expression stands until an operand changes, on the way to the value."""
    op = value.producer
    if op is not None and type(op) in INDEX_ARITHMETIC:
        return op.operands[0].memo is not None and op.operands[1].memo is not None
    if isinstance(op, tensor.DimOp):
        block = op.source.block if op.source.producer is None else None
        is_input = block is not None and isinstance(block.parent, IsolatedFromAbove)
        return is_input and op.axis.memo is not None
    return not isinstance(op, linalg.IndexOp)


def axis_size(value: Value, axis: int) -> Size:
    size = _traced_size(value, axis)
    return size_of(size) if isinstance(size, Value) else size


def _traced_size(value: Value, axis: int) -> "Size | Value":
    size = known_size(value, axis)
    while isinstance(size, TensorSize):
        if (outer := size_on_entry(*size)) is None:
            return Expr.of(size)
        size = outer
    return size


def shape_of(value: Value) -> tuple[Size, ...]:
    shape = shaped_type(value).shape
    if DYNAMIC not in shape:
        return shape
    if sizes := _listed_sizes(value):
        pairs = zip(shape, sizes, strict=True)
        return tuple([size_of(size) if n == DYNAMIC else n for n, size in pairs])
    return tuple([axis_size(value, i) if n == DYNAMIC else n for i, n in enumerate(shape)])


def _listed_sizes(value: Value) -> Sequence[Mixed]:
    """Most tensors lead straight to an op that lists all of their sizes. Others give none."""
    type = value.type
    while isinstance(op := value.producer, KnowsShape):
        sizes = op.result_shape(value.index)
        if not isinstance(sizes, Value):
            return sizes
        if sizes.type is not type and shaped_type(sizes).shape != shaped_type(value).shape:
            break
        value = sizes
    return ()


def loop_sizes(op: linalg.GenericOp) -> tuple[Size, ...]:
    """How far each loop runs. A static size is preferred, then an output's."""
    sizes: dict[int, Size] = {}
    for operand, map in reversed(list(zip(op.operands, op.indexing_maps, strict=True))):
        shape = None
        for axis, loop in enumerate(map.positions if isinstance(operand.type, TensorType) else ()):
            if loop is not None and not isinstance(sizes.get(loop), int):
                shape = shape or shape_of(operand)
                if loop not in sizes or isinstance(shape[axis], int):
                    sizes[loop] = shape[axis]
    return tuple(sizes[loop] for loop in range(op.loop_count))


class SizeEmitter:
    """Writes expressions with a builder, each once. Earlier values must dominate later uses."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.emitted: dict[Size, Value] = {}

    def value(self, size: Size) -> Value:
        if (value := self.emitted.get(size)) is None:
            self.emitted[size] = value = self._emit(size)
        return value

    def reuse_sizes(self, earlier: Value) -> None:
        """Takes the values that size a tensor from before the builder's place, where it can."""
        for size in _listed_sizes(earlier) if DYNAMIC in shaped_type(earlier).shape else ():
            if isinstance(size, Value) and size.memo and size.block is self.builder.block:
                self.emitted.setdefault(size.memo, size)

    def mixed(self, sizes: Iterable[Size]) -> list[Mixed]:
        return [size if isinstance(size, int) else self.value(size) for size in sizes]

    def empty(self, shape: Iterable[Size], element: Type) -> Value:
        return self.builder.emit(tensor.EmptyOp.build(self.mixed(shape), element))

    def _make(
        self, kind: type[Operation], operands: Sequence[Value], **attributes: Attribute
    ) -> Value:
        return self.builder.emit(kind.create(operands, (INDEX,), attributes))

    def _combine(self, kind: type[Operation], lhs: Size, rhs: Size) -> Value:
        return self._make(kind, (self.value(lhs), self.value(rhs)))

    def _emit(self, size: Size) -> Value:
        if isinstance(size, int):
            return self._make(arith.ConstantOp, (), value=IntegerAttr(int(size), INDEX))
        if (atom := size.atom) is not None:
            return self._emit_atom(atom)
        *others, (monomial, coefficient) = size.terms.items()
        if others:
            last = Expr({monomial: coefficient}) if monomial else coefficient
            return self._combine(arith.AddIOp, Expr(dict(others)), last)
        if coefficient != 1:
            return self._combine(arith.MulIOp, Expr({monomial: 1}), coefficient)
        return self._combine(arith.MulIOp, Expr({monomial[:-1]: 1}), Expr.of(monomial[-1]))

    def _emit_atom(self, atom: Atom) -> Value:
        if isinstance(atom, TensorSize):
            return self._make(tensor.DimOp, (atom.tensor, self.value(atom.axis)))
        if isinstance(atom, Value):
            return atom
        assert isinstance(atom, Call)
        if atom.function == "mod":
            return self.value(atom.lhs - atom.lhs // atom.rhs * atom.rhs)
        return self._combine(_WRITERS[atom.function], atom.lhs, atom.rhs)
