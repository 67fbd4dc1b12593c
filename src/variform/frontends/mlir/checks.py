"""Run-time checks for what MLIR leaves undefined: sizes that disagree, and reads out of bounds."""

from collections.abc import Sequence

from variform.dialects import arith, cf, flow, linalg, scf, tensor
from variform.dialects.sizes import SizeEmitter, TensorSize, loop_sizes, shape_of, size_of
from variform.ir.affine import MapArgument
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Atom, Call, Size, maximum, minimum, terms_of
from variform.ir.types import TensorType


class Checker:
    """Inserts assertions before an op, where the sizes don't settle a question."""

    def __init__(self, op: Operation, before: Operation | None = None) -> None:
        self.op = op
        self.sizes = SizeEmitter(Builder.before(before or op))

    def equal(self, lhs: Size, rhs: Size, message: str = "has sizes that disagree") -> None:
        if lhs != rhs:
            self._assert("eq", lhs, rhs, message)

    def same_shapes(self, lhs: Sequence[Size], rhs: Sequence[Size]) -> None:
        for pair in zip(lhs, rhs, strict=True):
            self.equal(*pair)

    def not_negative(self, size: Size, message: str = "has a negative size") -> None:
        if not _is_plainly_natural(size):
            self._assert("sge", size, 0, message)

    def within(self, low: Size, high: Size, size: Size, unless_zero: Sequence[Size] = ()) -> None:
        """Checks a range of indices, which isn't used if one of some counts is zero."""
        for slack in (low, size - 1 - high):
            if not _is_plainly_natural(slack):
                for count in unless_zero:
                    if not isinstance(count, int) or count == 0:
                        slack = maximum(slack, count * -(2**31))
                self.not_negative(slack, "reaches out of bounds")

    def _assert(self, predicate: str, lhs: Size, rhs: Size, message: str) -> None:
        builder = self.sizes.builder
        holds = builder.emit(arith.CmpIOp(predicate, self.sizes.value(lhs), self.sizes.value(rhs)))
        builder.insert(cf.AssertOp(holds, f"{self.op.location}: '{self.op.name}' {message}"))


def _is_plainly_natural(size: Size) -> bool:
    terms = terms_of(size).items()
    return all(c > 0 and all(isinstance(a, TensorSize) for a in atoms) for atoms, c in terms)


def check_generic(op: linalg.GenericOp, checker: Checker) -> None:
    loops = loop_sizes(op)
    for operand, map in zip(op.operands, op.indexing_maps, strict=True):
        shape = shape_of(operand) if isinstance(operand.type, TensorType) else ()
        for index, loop, size in zip(map.results, map.positions, shape, strict=True):
            if loop is None:
                checker.within(*_range(index, loops), size, unless_zero=loops)
            else:
                checker.equal(size, loops[loop])


def _range(index: Size, loops: Sequence[Size]) -> tuple[Size, Size]:
    """The least and the most that an affine expression can be."""
    low: Size = 0
    high: Size = 0
    for monomial, coefficient in terms_of(index).items():
        ends = _atom_range(monomial[0], loops) if monomial else (1, 1)
        least, most = ends if coefficient > 0 else ends[::-1]
        low, high = low + least * coefficient, high + most * coefficient
    return low, high


def _atom_range(atom: Atom, loops: Sequence[Size]) -> tuple[Size, Size]:
    if isinstance(atom, MapArgument):
        return 0, loops[atom.position] - 1
    assert isinstance(atom, Call)
    low, high = _range(atom.lhs, loops)
    if atom.function == "floordiv":
        return low // atom.rhs, high // atom.rhs
    return 0, minimum(high, atom.rhs - 1) if _is_plainly_natural(low) else atom.rhs - 1


def check_slice(op: tensor.SliceOp, whole: Value, checker: Checker) -> None:
    sizes = [size_of(size) for size in op.sizes]
    for offset, size, stride, limit in zip(
        op.offsets, sizes, op.strides, shape_of(whole), strict=True
    ):
        first, step = size_of(offset), size_of(stride)
        last = first + (size - 1) * step
        checker.not_negative(size)
        if isinstance(step, int):
            checker.within(*((first, last) if step >= 0 else (last, first)), limit, [size])
        else:
            checker.within(minimum(first, last), maximum(first, last), limit, [size])


def check_extract(op: tensor.ExtractOp, checker: Checker) -> None:
    """On the host, an assertion. In a kernel, a guard that leaves the index in bounds."""
    shape = shape_of(op.tensor)
    kernel = op.enclosing(linalg.GenericOp)
    if kernel is None:
        for index, size in zip(op.indices, shape, strict=True):
            checker.within(size_of(index), size_of(index), size)
        return
    outside, body = Checker(op, before=kernel), checker.sizes
    loops = loop_sizes(kernel)
    message = f"{op.location}: '{op.name}' reaches out of bounds"
    conditions = []
    for axis, (index, size) in enumerate(zip(op.indices, shape, strict=True)):
        if isinstance(loop := index.producer, linalg.IndexOp) and loops[loop.dim] == size:
            continue
        is_within = body.builder.emit(arith.CmpIOp("ult", index, outside.sizes.value(size)))
        guard = flow.GuardOp(is_within, index, body.value(0), message)
        op.set_operand(1 + axis, body.builder.emit(guard))
        # On an empty axis, not even the guard's fallback is in bounds.
        if op.parent is kernel:
            outside.within(0, 0, size, unless_zero=loops)
        elif not isinstance(size, int) or size == 0:
            conditions.append(is_within)
    for is_within in conditions:
        _read_only_if(is_within, op)


def _read_only_if(condition: Value, read: tensor.ExtractOp) -> None:
    builder, type = Builder.before(read), read.result.type
    taken, skipped = (Builder(Block(), read.location) for _ in range(2))
    branch = scf.IfOp(condition, taken.block, skipped.block, type=type)
    read.result.replace_uses(builder.emit(branch))
    read.detach()
    taken.insert(scf.YieldOp([taken.emit(read)]))
    skipped.insert(scf.YieldOp([skipped.emit(arith.constant(0, type))]))
