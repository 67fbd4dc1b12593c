"""Following a tensor's size back to where it comes from."""

from typing import Any, NamedTuple

from variform.dialects import scf
from variform.dialects.interfaces import KnowsShape, shaped_type
from variform.dialects.mixed import Mixed
from variform.ir.core import BlockArgument, Value
from variform.ir.types import DYNAMIC


class TensorSize(NamedTuple):
    """A size that only the tensor itself knows. It is an atom of expressions."""

    tensor: Value
    axis: int

    @property
    def sort_key(self) -> tuple[Any, ...]:
        return (2, self.tensor.serial, self.axis)


def known_size(tensor: Value, axis: int) -> Mixed | TensorSize:
    """A tensor's size on an axis; failing that, that of the earliest tensor which shares it."""
    return _Trace(axis).size(tensor)


def size_on_entry(carried: Value, axis: int) -> Mixed | TensorSize | None:
    """For a tensor that a loop carries without resizing it, the size that it starts with."""
    if not isinstance(carried, BlockArgument):
        return None
    if not isinstance(loop := carried.block.parent, scf.ForOp | scf.ForallOp):
        return None
    trace = _Trace(axis)
    start = trace.earlier_tensor(loop.results[loop.carried.index(carried)])
    return None if start is None else trace.size(start)


class _Trace:
    def __init__(self, axis: int) -> None:
        self.axis = axis
        # Both arms of a branch may lead to the branch before it, which is then asked twice.
        self._earlier: dict[Value, Value | None] = {}

    def size(self, tensor: Value) -> Mixed | TensorSize:
        while (size := shaped_type(tensor).shape[self.axis]) == DYNAMIC:
            if isinstance(tensor.producer, KnowsShape):
                shape = tensor.producer.result_shape(tensor.index)
                if not isinstance(shape, Value):
                    return shape[self.axis]
                tensor = shape
            elif (earlier := self.earlier_tensor(tensor)) is not None:
                tensor = earlier
            else:
                return TensorSize(tensor, self.axis)
        return size

    def earlier_tensor(self, result: Value) -> Value | None:
        """For the result of a loop or a branch, a tensor from before it that has the same size."""
        op = result.producer
        if isinstance(op, scf.ForallOp):
            return op.inits[result.index]
        if not isinstance(op, scf.ForOp | scf.IfOp):
            return None
        if result not in self._earlier:
            ends = [block.last for region in op.regions for block in region.blocks]
            sizes = [
                self.size(end.values[result.index]) if isinstance(end, scf.YieldOp) else None
                for end in ends
            ]
            self._earlier[result] = None
            if isinstance(op, scf.ForOp):
                if sizes == [TensorSize(op.carried[result.index], self.axis)]:
                    self._earlier[result] = op.inits[result.index]
            elif isinstance(sizes[0], TensorSize) and sizes[1:] == sizes[:1]:
                self._earlier[result] = sizes[0].tensor
        return self._earlier[result]
