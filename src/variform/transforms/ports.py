"""Reading and rewriting the inputs and outputs of an entry point."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.ir.attributes import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr
from variform.ir.core import Value
from variform.ir.types import FunctionType
from variform.runtime.signature import shape_text


class Port(NamedTuple):
    """`state` is an input's kind of state, if it is any."""

    value: Value
    name: str
    dtype: str
    dims: tuple[int | str, ...]
    state: flow.StateKind | None = None

    @staticmethod
    def of(value: Value, attributes: DictionaryAttr) -> "Port":
        row = port_row(attributes)
        return Port(value, row["name"], row["dtype"], tuple(row["shape"]), row.get("kind"))

    @property
    def attributes(self) -> DictionaryAttr:
        return port_attributes(self.name, self.dtype, self.dims, self.state)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{shape_text(self.dims)}"


def port_attributes(
    name: str, dtype: str, dims: Sequence[int | str], state: flow.StateKind | None = None
) -> DictionaryAttr:
    sizes = tuple(IntegerAttr(n) if isinstance(n, int) else StringAttr(n) for n in dims)
    stated = {flow.NAME: StringAttr(name), flow.DTYPE: StringAttr(dtype)}
    stated |= {flow.STATE: StringAttr(state)} if state else {}
    return DictionaryAttr.of({**stated, flow.DIMS: ArrayAttr(sizes)})


def port_row(attributes: DictionaryAttr) -> dict[str, Any]:
    """An input or an output, as the manifest describes it."""
    name, dtype, dims, state = map(attributes.get, (flow.NAME, flow.DTYPE, flow.DIMS, flow.STATE))
    assert isinstance(name, StringAttr) and isinstance(dtype, StringAttr)
    assert isinstance(dims, ArrayAttr)
    shape = [dim.value for dim in dims.elements if isinstance(dim, IntegerAttr | StringAttr)]
    row = {"name": name.value, "dtype": dtype.value, "shape": shape}
    return row | {"kind": state.value} if isinstance(state, StringAttr) else row


def inputs_of(function: FuncOp) -> list[Port]:
    return list(map(Port.of, function.entry.arguments, function.arg_attrs or ()))


def outputs_of(function: FuncOp) -> list[Port]:
    return list(map(Port.of, function.entry.terminator.operands, function.res_attrs or ()))


def set_ports(function: FuncOp, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
    """The inputs are arguments of the function, in any order. Nothing may use the others."""
    entry, count = function.entry, len(function.entry.arguments)
    entry.terminator.set_operands(port.value for port in outputs)
    for port in inputs:
        port.value.replace_uses(entry.add_argument(port.value.type))
    for position in reversed(range(count)):
        entry.erase_argument(position)
    types = (tuple(port.value.type for port in ports) for ports in (inputs, outputs))
    function.function_type = FunctionType(*types)
    function.arg_attrs = tuple(port.attributes for port in inputs)
    function.res_attrs = tuple(port.attributes for port in outputs)
