"""A call of one of PyTorch's operators, as the function that lowers it sees it.

The call is an ONNX node. Its attribute `call` is JSON with the arguments, in which
{"as": "tensor", "input": 1} stands for the node's second input. An input can also be taken as a
"size", or as "complex" numbers, whose parts lie along a last axis of 2.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import onnx

from variform.builder import Tensor, TensorBuilder, arrays
from variform.builder.dtypes import INT64, DType
from variform.builder.host import HostSizes
from variform.frontends.onnx import schemas
from variform.frontends.onnx.files import dtype_of_code
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import Lowering, OperatorTable
from variform.ir.expressions import Size

DOMAIN = "aten"
_OPSET = 29

Operand: TypeAlias = Tensor | float
_Lowering = TypeVar("_Lowering", bound=Lowering)


class Call(NamedTuple):
    """`dtype` is that of the first result, and `common` what the operands promote to."""

    node: Node
    dtype: DType
    common: DType

    @property
    def name(self) -> str:
        return self.node.op_type

    @property
    def builder(self) -> TensorBuilder:
        return self.node.builder

    @property
    def host(self) -> HostSizes:
        return self.node.host

    def cast(self, x: Operand, dtype: DType | None = None) -> Tensor:
        """A tensor or a number in some type, by default the result's."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(x, Tensor):
            return x.astype(dtype)
        with np.errstate(all="ignore"):
            return self.builder.constant(x, dtype)

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        return self.builder.constant(list(sizes), INT64)

    def scalar(self, size: Size) -> Tensor:
        return arrays.reshape(self.vector([size]), [])

    def standard_node(self, op_type: str, outputs: int = 1, **attributes: Any) -> Node:
        names = [f"{self.node.proto.output[0]} {number}" for number in range(outputs)]
        proto = onnx.helper.make_node(op_type, [], names, **attributes)
        schema = schemas.find_schema("", op_type, _OPSET)
        assert schema is not None
        given = {attribute.name: attribute for attribute in proto.attribute}
        return Node(proto, _OPSET, {**schemas.default_attributes(schema), **given}, self.node.scope)

    def standard_all(
        self, op_type: str, outputs: int, *inputs: Tensor | None, **attributes: Any
    ) -> list[Tensor]:
        """The outputs of one of ONNX's own operators."""
        node = self.standard_node(op_type, outputs, **attributes)
        return self.node.scope.lower(node, list(inputs))

    def standard(self, op_type: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        return self.standard_all(op_type, 1, *inputs, **attributes)[0]


class AtenTable:
    """A lowering takes the call, and then the arguments of the operator's schema.

    It gets none of those that place or type a result, such as `device` and `dtype`.
    """

    def __init__(self) -> None:
        self.operators = OperatorTable()
        self.linear: set[str] = set()

    def define(self, *names: str, linear: bool = False) -> Callable[[_Lowering], _Lowering]:
        """A name without an overload stands for them all. A `linear` one takes complex numbers."""

        def enter(lower: _Lowering) -> _Lowering:
            self.operators.define(*names, domain=DOMAIN)(partial(_run, lower))
            self.linear.update(names if linear else ())
            return lower

        return enter


def _run(lower: Lowering, node: Node, *inputs: Tensor) -> list[Tensor]:
    text = node.string("call")

    def run(part: int) -> list[Tensor]:
        def decode(entry: dict[str, Any]) -> Any:
            match entry:
                case {"as": "tensor", "input": int(at)}:
                    return inputs[at]
                case {"as": "size", "input": int(at)}:
                    return inputs[at].size()
                case {"as": "complex", "input": int(at)}:
                    return arrays.row(inputs[at], part, -1)
            return entry

        record = json.loads(text, object_hook=decode)
        call = Call(node, dtype_of_code(record["dtype"]), dtype_of_code(record["common"]))
        result = lower(call, *record["args"], **record["kwargs"])
        return [result] if isinstance(result, Tensor) else list(result)

    return list(map(paired, run(0), run(1))) if node.flag("by_parts") else run(0)


def paired(real: Tensor, imaginary: Tensor) -> Tensor:
    """Complex numbers from their parts."""
    is_real = real.builder.constant([True, False])
    return is_real.select(arrays.unsqueeze(real, -1), arrays.unsqueeze(imaginary, -1))


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets axis 0 or -1 name the only element of a tensor of rank 0."""
    return x if x.rank else arrays.unsqueeze(x, 0)


def like_rank(result: Tensor, x: Tensor) -> Tensor:
    """Undoes `with_axis(x)`."""
    return result if x.rank else arrays.reshape(result, [])
