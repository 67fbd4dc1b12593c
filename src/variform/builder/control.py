"""Branches and loops on the host, around kernels."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from variform.builder import arrays, dtypes
from variform.builder.core import NeedsFixedShapesError, Tensor, TensorBuilder
from variform.builder.dtypes import DType
from variform.builder.host import LARGEST_SIZE, Condition
from variform.dialects import arith, flow, scf
from variform.dialects.sizes import TensorSize
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.expressions import Expr, Size, unknowns
from variform.ir.types import DYNAMIC, I1, INDEX, TensorType

# A stack of unknown height starts with room for so many rows.
_FIRST_ROWS = 4


class _Form(NamedTuple):
    """What the tensors that meet in one value share. A size that they don't is None."""

    dtype: DType
    shape: tuple["Size | None", ...]

    @property
    def type(self) -> TensorType:
        shape = tuple(size if isinstance(size, int) else DYNAMIC for size in self.shape)
        return TensorType(shape, dtypes.ir_type(self.dtype))

    def joined(self, other: Tensor) -> "_Form":
        if other.dtype != self.dtype or other.rank != len(self.shape):
            raise NeedsFixedShapesError(
                f"a value is {self.dtype.name} of rank {len(self.shape)} on one path and "
                f"{other.dtype.name} of rank {other.rank} on another; fixing the inputs' shapes "
                "with --shape may decide which"
            )
        same = other.builder.host.same
        pairs = zip(self.shape, other.shape, strict=True)
        return _Form(
            self.dtype, tuple(a if a is not None and same(a, b) else None for a, b in pairs)
        )

    def converted(self, x: Tensor) -> Value:
        """A tensor's value, with this form's type."""
        if x.value.type is self.type:
            return x.value
        pairs = zip(self.type.shape, x.shape, strict=True)
        sizes = [x.builder.host.value(size) for own, size in pairs if own == DYNAMIC]
        return x.builder.ops.emit(flow.ReshapeOp(x.value, sizes, type=self.type))

    def tensor(self, builder: TensorBuilder, value: Value) -> Tensor:
        fresh = builder.wrap(value, self.dtype)
        pairs = zip(self.shape, fresh.shape, strict=True)
        shape = tuple(own if size is None else size for size, own in pairs)
        return fresh if shape == fresh.shape else builder.with_shape(fresh, shape)


def _form_outside(x: Tensor, block: Block) -> _Form:
    """The form of a tensor from a region, without the sizes that only exist in there."""

    def is_inner(size: Size) -> bool:
        values = (a.tensor if isinstance(a, TensorSize) else a for a in unknowns(size))
        return any(isinstance(value, Value) and value.block is block for value in values)

    return _Form(x.dtype, tuple(None if is_inner(size) else size for size in x.shape))


def _tensors(values: Sequence[object]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise CompileError("only tensors can be scanned or stacked")
    return tensors


def branch(
    builder: TensorBuilder,
    condition: Condition,
    if_true: Callable[[], Sequence[Tensor]],
    if_false: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    if isinstance(condition, bool):
        return list(if_true() if condition else if_false())
    then_block, else_block = Block(), Block()
    with builder.inside(then_block):
        then_results = _tensors(if_true())
        resume_then = builder.place
    with builder.inside(else_block):
        else_results = _tensors(if_false())
        resume_else = builder.place
    if len(then_results) != len(else_results):
        raise CompileError("its branches give different numbers of outputs")
    pairs = zip(then_results, else_results, strict=True)
    forms = [_form_outside(first, then_block).joined(second) for first, second in pairs]
    for place, results in ((resume_then, then_results), (resume_else, else_results)):
        with builder.at(place):
            builder.ops.insert(scf.YieldOp(list(map(_Form.converted, forms, results))))
    op = scf.IfOp(condition, then_block, else_block, type=[form.type for form in forms])
    builder.ops.insert(op)
    return [form.tensor(builder, value) for form, value in zip(forms, op.results, strict=True)]


class Step(NamedTuple):
    """What a pass of a loop gives: the next state, rows to stack, and whether to go on."""

    state: Sequence[Tensor]
    rows: Sequence[Tensor] = ()
    goes_on: Condition = True


def loop(
    builder: TensorBuilder, most: Size, state: Sequence[Tensor], step: Callable[..., Step]
) -> tuple[list[Tensor], list[Tensor]]:
    """Runs `step(position, *state)` at most so often. Gives the last state and the stacked rows."""
    forms = dict(enumerate(map(_form_of, _tensors(state))))
    while True:
        # Sizes are taken to stay the same, until a pass shows that one doesn't. A tensor that
        # a pass leaves alone isn't carried, so that work on it can be done once.
        block = Block([INDEX, *(form.type for form in forms.values())])
        position = Expr.of(block.arguments[0])
        with builder.inside(block, position):
            builder.host.assume(position, 0, LARGEST_SIZE - 1)
            builder.host.assume(most - position, low=1)
            given = _with_carried(state, forms, block.arguments[1:])
            result = step(position, *given)
            if len(result.state) != len(state):
                raise CompileError("its body gives too few outputs")
            ends = {at: x for at, x in enumerate(_tensors(result.state)) if x is not given[at]}
            joined = {at: forms.get(at, _form_of(state[at])).joined(x) for at, x in ends.items()}
            place = builder.place
        if joined == forms:
            break
        forms = joined
        for unused in (inner for op in block for inner in op.walk()):
            unused.drop_references()
    carried = [(form, state[at], ends[at]) for at, form in forms.items()]
    for row in _tensors(result.rows):
        form = _form_outside(row, block)
        sizes = [0 if size is None else size for size in form.shape]
        is_foreseen = result.goes_on is True and None not in form.shape
        start = builder.empty([most if is_foreseen else 0, *sizes], row.dtype)
        form = _Form(row.dtype, (most if is_foreseen else None, *form.shape))
        with builder.at(place):
            stack = form.tensor(builder, block.add_argument(form.type))
            stack = stack if is_foreseen else _with_room(stack, row, position, most)
            end = arrays.insert(arrays.unsqueeze(row, 0), stack, [position, *[0] * len(sizes)])
        carried.append((form, start, end))
    with builder.at(place):
        yielded = [form.converted(end) for form, _, end in carried]
    initial = [form.converted(start) for form, start, _ in carried]
    passes, values = _close_loop(builder, block, most, initial, yielded, result.goes_on)
    rest = zip(carried[len(forms) :], values[len(forms) :], strict=True)
    stacks = [
        arrays.narrow(form.tensor(builder, value), 0, 0, passes) for (form, *_), value in rest
    ]
    return _with_carried(state, forms, values[: len(forms)]), stacks


def _form_of(x: Tensor) -> _Form:
    return _Form(x.dtype, x.shape)


def _with_carried(
    state: Sequence[Tensor], forms: Mapping[int, _Form], values: Sequence[Value]
) -> list[Tensor]:
    carried = dict(zip(forms, values, strict=True))
    return [
        forms[at].tensor(x.builder, carried[at]) if at in forms else x for at, x in enumerate(state)
    ]


def _with_room(stack: Tensor, row: Tensor, position: Size, most: Size) -> Tensor:
    """A full stack doubles, so that all the copying takes no longer than the stacking."""
    builder = stack.builder
    stack = arrays.reshape(stack, [stack.shape[0], *row.shape])

    def grown() -> list[Tensor]:
        rows = builder.host.minimum(2 * position + _FIRST_ROWS, most)
        larger = builder.empty([rows, *row.shape], row.dtype)
        return [arrays.insert(stack, larger, [0] * stack.rank)]

    return branch(builder, builder.host.less(position, stack.shape[0]), lambda: [stack], grown)[0]


def _close_loop(
    builder: TensorBuilder,
    body: Block,
    most: Size,
    initial: Sequence[Value],
    yielded: Sequence[Value],
    goes_on: Condition,
) -> tuple[Size, Sequence[Value]]:
    """Gives the number of passes, and the results."""
    host, ops = builder.host, builder.ops
    zero, one, limit = host.value(0), host.value(1), host.value(most)
    inside = Builder(body, ops.location)
    if goes_on is True:
        inside.insert(scf.YieldOp(yielded))
        return most, ops.insert(scf.ForOp(zero, limit, one, initial, body)).results
    following = inside.emit(arith.AddIOp(body.arguments[0], one))
    inside.insert(scf.YieldOp([host.truth(goes_on), following, *yielded]))
    test = Builder(Block([I1, *(argument.type for argument in body.arguments)]), ops.location)
    is_wanted, position, *carried = test.block.arguments
    is_within = test.emit(arith.CmpIOp("slt", position, limit))
    test.insert(
        scf.ConditionOp(test.emit(arith.AndIOp(is_wanted, is_within)), [position, *carried])
    )
    types = [argument.type for argument in body.arguments]
    op = scf.WhileOp([host.truth(True), zero, *initial], test.block, body, type=types)
    count, *results = ops.insert(op).results
    host.assume(passes := Expr.of(count), 0, LARGEST_SIZE)
    return passes, results


def repeat(count: Size, x: Tensor, step: Callable[[Size, Tensor], Tensor]) -> Tensor:
    """A few passes over one tensor; they are unrolled if their number is known."""
    if not isinstance(count, int):
        return loop(x.builder, count, [x], lambda position, x: Step([step(position, x)]))[0][0]
    for position in range(count):
        x = step(position, x)
    return x
