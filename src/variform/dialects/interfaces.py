"""What tensor ops tell generic code about their results."""

from variform.dialects.mixed import Mixed, join_mixed
from variform.ir.core import Operation, Value
from variform.ir.fields import Operands, Result
from variform.ir.types import DYNAMIC, INDEX, ShapedType


def shaped_type(value: Value) -> ShapedType:
    assert isinstance(value.type, ShapedType), value.type
    return value.type


class KnowsShape(Operation):
    """An op that can give a result's sizes without running."""

    def result_shape(self, index: int) -> list[Mixed] | Value:
        """The sizes, or an operand that has the same ones."""
        raise NotImplementedError


class DestinationStyle(KnowsShape):
    """Each result is an updated copy of a destination operand. These are the last operands."""

    @property
    def destinations(self) -> tuple[Value, ...]:
        return self.operands[len(self.operands) - len(self.results) :]

    def result_shape(self, index: int) -> list[Mixed] | Value:
        return self.destinations[index]

    def check(self) -> None:
        if [value.type for value in self.destinations] != [result.type for result in self.results]:
            self.fail("needs one result of the type of each output")


class SizedResult(KnowsShape):
    """An op whose `sizes` operands give the dynamic sizes of its one result."""

    sizes: Operands
    result: Result

    def result_shape(self, index: int) -> list[Mixed]:
        return join_mixed(self.sizes, shaped_type(self.results[0]).shape, DYNAMIC)

    def check(self) -> None:
        expected = shaped_type(self.result).shape.count(DYNAMIC)
        if [size.type for size in self.sizes] != [INDEX] * expected:
            self.fail(f"needs {expected} dynamic sizes, but has {len(self.sizes)}")


def shapes_agree(*shapes: tuple[int, ...]) -> bool:
    """Whether one tensor could have all of these shapes."""
    if len(set(map(len, shapes))) > 1:
        return False
    return all(len(set(sizes) - {DYNAMIC}) <= 1 for sizes in zip(*shapes, strict=True))


def static_shape(sizes: list[Mixed]) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else DYNAMIC for size in sizes)


def dynamic_sizes(sizes: list[Mixed]) -> list[Value]:
    return [size for size in sizes if isinstance(size, Value)]
