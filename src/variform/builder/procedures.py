"""Writing a `flow.procedure`: a kernel whose loops carry state, stop early and store anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from variform.builder import control, dtypes
from variform.builder.core import Tensor, TensorBuilder
from variform.builder.dtypes import INT64, DType
from variform.builder.generics import BodyBuilder
from variform.builder.scalars import Body, Number, Scalar
from variform.dialects import flow, memref, scf
from variform.dialects.interfaces import shaped_type
from variform.ir.attributes import UNIT
from variform.ir.core import Block, Value
from variform.ir.expressions import Size
from variform.ir.types import INDEX, MemRefType

Position = Scalar | Size
# Known tensors up to this many elements are worked out while importing, by their parallel form.
_MOST_FOLDED = 4096


def either_form(
    source: Tensor,
    sequential: Callable[[], Sequence[Tensor]],
    parallel: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    """Two ways to the same tensors: with procedures, and for devices that don't run those."""
    builder = source.builder
    if 0 in source.shape or (source.known is not None and source.known.size <= _MOST_FOLDED):
        return list(parallel())
    return control.branch(builder, builder.ops.emit(flow.RunsProceduresOp()), sequential, parallel)


class Memory:
    """A tensor that a procedure reads and writes. Positions must be in bounds."""

    def __init__(self, body: Body, value: Value, dtype: DType) -> None:
        self._body, self._value, self.dtype = body, value, dtype

    def _indices(self, place: Position | tuple[Position, ...]) -> list[Value]:
        positions = place if isinstance(place, tuple) else (place,)
        return [self._body.index(position).value for position in positions]

    def __getitem__(self, place: Position | tuple[Position, ...]) -> Scalar:
        return self._body.emit(memref.LoadOp(self._value, self._indices(place)), self.dtype)

    def __setitem__(self, place: Position | tuple[Position, ...], element: Scalar | Number) -> None:
        if not isinstance(element, Scalar):
            element = self._body.number(element, self.dtype)
        stored = element.astype(self.dtype, elidable=False).value
        self._body.builder.insert(memref.StoreOp(stored, self._value, self._indices(place)))


class Variable:
    """A scalar that loops and branches carry. It lasts until the block that made it ends."""

    def __init__(self, value: Scalar) -> None:
        self.value = value


class Procedure:
    """Its body runs once for each `row`, on any thread. Rows must not write the same elements."""

    def __init__(self, builder: TensorBuilder, rows: Size) -> None:
        self._builder, self._rows = builder, rows
        self._writer = BodyBuilder(builder.host.emitter, ())
        self._entry = self._writer.block
        self.body = Body(self._writer, builder.host)
        self.row = Scalar(self.body, self._entry.add_argument(INDEX), INT64)
        self._scratch: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._variables: list[Variable] = []
        self.results: list[Tensor] = []

    def _memory(self, tensor: Tensor, position: int) -> Memory:
        type = MemRefType(shaped_type(tensor.value).shape, dtypes.ir_type(tensor.dtype))
        return Memory(self.body, self._entry.add_argument(type, 1 + position), tensor.dtype)

    def scratch(self, shape: Sequence[Size], dtype: DType) -> Memory:
        """Memory that is one row's own, and holds anything at first."""
        self._scratch.append(self._builder.empty(shape, dtype))
        return self._memory(self._scratch[-1], len(self._scratch) - 1)

    def update(self, start: Tensor) -> Memory:
        """The next of the `results`, which starts as a copy of `start`."""
        self._outputs.append(start)
        return self._memory(start, len(self._scratch) + len(self._outputs) - 1)

    def output(self, shape: Sequence[Size], dtype: DType) -> Memory:
        return self.update(self._builder.empty(shape, dtype))

    def finish(self) -> None:
        self._writer.insert(flow.YieldOp([]))
        values = ([each.value for each in part] for part in (self._scratch, self._outputs))
        op = flow.ProcedureOp(self._builder.host.value(self._rows), *values, self._entry)
        self._builder.ops.insert(op)
        pairs = zip(op.results, self._outputs, strict=True)
        self.results = [self._builder.wrap(value, like.dtype, like.shape) for value, like in pairs]

    # Scalars.

    def index(self, position: Position) -> Scalar:
        return self.body.index(position)

    def variable(self, start: Position) -> Variable:
        """A number that isn't a scalar starts a position."""
        self._variables.append(Variable(start if isinstance(start, Scalar) else self.index(start)))
        return self._variables[-1]

    def _values(self) -> list[Value]:
        return [variable.value.value for variable in self._variables]

    def _assign(self, values: Sequence[Value]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.value = Scalar(self.body, value, variable.value.dtype)

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, count = self._writer.block, len(self._variables)
        self._writer.block = block
        yield
        del self._variables[count:]
        self._writer.block = outer

    # Control flow.

    @contextmanager
    def count(self, start: Position, stop: Position) -> Iterator[Scalar]:
        """A loop over a range of positions."""
        bounds = [self.index(bound).value for bound in (start, stop, 1)]
        loop = self._writer.insert(scf.ForOp.build(bounds[0], bounds[1], bounds[2], self._values()))
        self._assign(loop.carried)
        with self._inside(loop.body):
            yield Scalar(self.body, loop.induction_variable, INT64)
        loop.body.insert(scf.YieldOp(self._values()))
        self._assign(loop.results)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Scalar]) -> Iterator[None]:
        types = [value.type for value in self._values()]
        loop = scf.WhileOp(self._values(), Block(types), Block(types), type=types)
        self._writer.insert(loop)
        self._assign(loop.before.arguments)
        with self._inside(loop.before):
            self._writer.insert(scf.ConditionOp(condition().value, loop.before.arguments))
        self._assign(loop.after.arguments)
        with self._inside(loop.after):
            yield
        loop.after.insert(scf.YieldOp(self._values()))
        self._assign(loop.results)

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        old, then, otherwise = self._values(), Block(), Block()
        with self._inside(then):
            yield
        then.insert(scf.YieldOp(self._values()))
        otherwise.insert(scf.YieldOp(old))
        choice = scf.IfOp(condition.value, then, otherwise, type=[value.type for value in old])
        self._assign(self._writer.insert(choice).results)

    @contextmanager
    def lanes(self, start: Position, stop: Position) -> Iterator[Scalar]:
        """A loop whose trips may run side by side. It sets no variable, its only control flow
        is `body.loop`, and what it stores lies at a fixed distance from trip to trip."""
        variables, self._variables = self._variables, []
        with self.count(start, stop) as position:
            yield position
        self._mark_last_loop()
        self._variables = variables

    def reduce(
        self,
        start: Position,
        stop: Position,
        initial: Scalar,
        combine: Callable[[Scalar, Scalar], Scalar],
        term: Callable[[Scalar], Scalar],
    ) -> Scalar:
        """Combines terms in any order, side by side. `combine` is one op, such as a maximum."""
        (total,) = self.body.loop(
            start, stop, [initial], lambda at, total: [combine(total, term(at))]
        )
        self._mark_last_loop()
        return total

    def _mark_last_loop(self) -> None:
        loop = self._writer.block.last
        assert isinstance(loop, scf.ForOp)
        loop.attributes[flow.LANEWISE] = UNIT


@contextmanager
def procedure(builder: TensorBuilder, rows: Size = 1) -> Iterator[Procedure]:
    """In the block, tensors give their elements, and sizes can be asked of the host."""
    with builder.in_body((written := Procedure(builder, rows)).body):
        yield written
    written.finish()
