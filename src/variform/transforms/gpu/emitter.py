"""Writing the index arithmetic, branches and shared memory that thread code is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from variform.dialects import arith, gpu, memref, scf, vector
from variform.dialects.func import FuncOp
from variform.dialects.sizes import SizeEmitter
from variform.dialects.spirv.attributes import StorageClassAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size
from variform.ir.interning import Type
from variform.ir.types import MemRefType, VectorType

SHARED = StorageClassAttr("Workgroup")


class Emitter:
    """Takes and gives indices as expressions, and emits them when an op needs one."""

    def __init__(self, builder: Builder, kernel: FuncOp) -> None:
        self.builder, self.kernel = builder, kernel
        self.emit, self.insert = builder.emit, builder.insert
        self.index = SizeEmitter(builder).value

    @staticmethod
    def before(op: Operation) -> Emitter:
        kernel = op.enclosing(FuncOp)
        assert kernel is not None
        return Emitter(Builder.before(op), kernel)

    @staticmethod
    def after(op: Operation) -> Emitter:
        return Emitter(Builder.after(op), Emitter.before(op).kernel)

    def inside(self, block: Block) -> Emitter:
        return Emitter(Builder(block, self.builder.location), self.kernel)

    def thread(self, axis: str) -> Size:
        is_single = gpu.block_size(self.kernel)[gpu.AXES.index(axis)] == 1
        return 0 if is_single else Expr.of(self.emit(gpu.ThreadIdOp(axis)))

    def thread_number(self) -> Size:
        x, y, _ = gpu.block_size(self.kernel)
        return self.thread("x") + self.thread("y") * x + self.thread("z") * (x * y)

    def split(self, number: Size, counts: Sequence[Size]) -> list[Size]:
        """The digits of a number that isn't negative, in a mixed radix. The first is unbounded."""
        digits: list[Size] = []
        for count in reversed(counts[1:]):
            if count == 1:
                digits.append(0)
                continue
            operands = self.index(number), self.index(count)
            digits.append(Expr.of(self.emit(arith.RemUIOp(*operands))))
            number = Expr.of(self.emit(arith.DivUIOp(*operands)))
        return [number, *reversed(digits)] if counts else []

    def below(self, *bounds: tuple[Size, Size]) -> Value:
        """Whether each first number lies in [0, second number)."""
        holds, *others = (self.emit(arith.CmpIOp("ult", *map(self.index, b))) for b in bounds)
        for other in others:
            holds = self.emit(arith.AndIOp(holds, other))
        return holds

    def splat(self, number: Any, type: Type) -> Value:
        return self.emit(arith.constant(number, type))

    def when(
        self,
        condition: Value,
        then: Callable[[Emitter], Sequence[Value] | None],
        otherwise: Callable[[Emitter], Sequence[Value]] | None = None,
    ) -> Sequence[Value]:
        blocks = []
        for build in filter(None, (then, otherwise)):
            inner = self.inside(Block())
            inner.insert(scf.YieldOp(build(inner) or ()))
            blocks.append(inner.builder.block)
        types = [value.type for value in blocks[0].terminator.operands]
        return self.insert(scf.IfOp(condition, *blocks, type=types)).results

    def repeat(
        self,
        bounds: tuple[Size, Size],
        carried: Sequence[Value],
        step: Callable[[Emitter, Size, Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
        lower, upper = map(self.index, bounds)
        loop = self.insert(scf.ForOp.build(lower, upper, self.index(1), carried))
        inner = self.inside(loop.body)
        inner.insert(scf.YieldOp(step(inner, Expr.of(loop.induction_variable), loop.carried)))
        return loop.results

    def shared_array(self, length: int, element: Type) -> Value:
        entry = self.kernel.entry
        allocation = memref.AllocaOp(type=MemRefType((length,), element, None, SHARED))
        return Builder(entry, self.builder.location, entry.first).emit(allocation)

    def load(self, array: Value, index: Size) -> Value:
        return self.emit(memref.LoadOp(array, [self.index(index)]))

    def store(self, value: Value, array: Value, index: Size) -> None:
        self.insert(memref.StoreOp(value, array, [self.index(index)]))

    def barrier(self) -> None:
        self.insert(gpu.BarrierOp())

    def pack(self, scalars: Sequence[Value]) -> Value:
        type = VectorType((len(scalars),), scalars[0].type)
        return self.emit(vector.FromElementsOp(scalars, type=type))

    def lane(self, value: Value, position: int) -> Value:
        return self.emit(vector.ExtractOp.build(value, position))
