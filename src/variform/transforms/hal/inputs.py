"""The checks of an entry point's inputs, as ops of its host program."""

import numpy as np

from variform.builder.dtypes import ir_type
from variform.dialects import arith, flow
from variform.dialects.func import FuncOp
from variform.dialects.hal import buffers
from variform.dialects.hal.types import BUFFER_VIEW
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.types import INDEX
from variform.transforms.ports import port_row


class CheckInputs(Pass):
    """Start each entry point with a `hal.buffer_view.assert` for each input.

    A named dimension must have the size that it has in the first input with that name.
    """

    name = "hal-check-inputs"

    def run(self, root: Operation) -> None:
        for function in root.find_all(FuncOp):
            if function.is_public and not function.is_declaration:
                check_inputs(function)


def check_inputs(function: FuncOp) -> None:
    if any(isinstance(op, buffers.ViewAssertOp) for op in function.entry):
        return
    at = Builder(function.entry, function.location, function.entry.first)
    sizes: dict[int | str, Value] = {}
    for view, attributes in zip(function.entry.arguments, function.arg_attrs or (), strict=False):
        if view.type is not BUFFER_VIEW or attributes.get(flow.DIMS) is None:
            continue
        row, shape = port_row(attributes), []
        for axis, size in enumerate(row["shape"]):
            if isinstance(size, int):
                sizes[size] = at.emit(arith.constant(size, INDEX))
            elif size == "?" or size not in sizes:
                sizes[size] = at.emit(buffers.ViewDimOp(view, axis))
            shape.append(sizes[size])
        element = at.emit(buffers.ElementTypeOp(ir_type(np.dtype(row["dtype"]))))
        encoding = at.emit(buffers.EncodingOp())
        at.insert(buffers.ViewAssertOp(view, row["name"], element, encoding, shape))
