"""An exported model, with what torch knows about it and ONNX can't say."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from variform.dialects import arith, cf, flow, tensor
from variform.dialects.func import FuncOp
from variform.ir.attributes import DictionaryAttr, IntegerAttr, StringAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Value
from variform.ir.types import INDEX

if TYPE_CHECKING:
    import onnx


class Limit(NamedTuple):
    """The trace holds only while a dimension of an input is at least, or at most, `size`."""

    input: str
    axis: int
    is_upper: bool
    size: int


class Exported(NamedTuple):
    model: "onnx.ModelProto"
    output_names: Sequence[str]
    limits: Sequence[Limit]

    def complete(self, imported: ModuleOp) -> None:
        """Names the outputs as the PyTorch model does, and checks the limits at each call."""
        (main,) = imported.find_all(FuncOp)
        main.res_attrs = tuple(
            DictionaryAttr.of({**dict(attributes.entries), flow.NAME: StringAttr(name)})
            for attributes, name in zip(main.res_attrs or (), self.output_names, strict=True)
        )
        names = [attributes.get(flow.NAME) for attributes in main.arg_attrs or ()]
        builder = Builder(main.entry, main.location, main.entry.first)
        for limit in self.limits:
            _check(builder, main.entry.arguments[names.index(StringAttr(limit.input))], limit)


def _check(builder: Builder, argument: Value, limit: Limit) -> None:
    axis, bound = (
        builder.emit(arith.ConstantOp(IntegerAttr(n, INDEX))) for n in (limit.axis, limit.size)
    )
    size = builder.emit(tensor.DimOp(argument, axis))
    predicate, words = ("sle", "at most") if limit.is_upper else ("sge", "at least")
    message = (
        f"dimension {limit.axis} of input {limit.input!r} was exported as {words} {limit.size}"
    )
    builder.insert(cf.AssertOp(builder.emit(arith.CmpIOp(predicate, size, bound)), message))
