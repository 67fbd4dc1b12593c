"""Operators that run graphs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from variform.builder import Tensor, arrays, control
from variform.builder.control import Step
from variform.builder.dtypes import BOOL, INT64
from variform.builder.host import LARGEST_SIZE
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size

OPERATORS = OperatorTable()


@OPERATORS.define("If")
def if_operator(node: Node, condition: Tensor) -> list[Tensor]:
    branches = (partial(node.run_graph, name, []) for name in ("then_branch", "else_branch"))
    return control.branch(node.builder, condition.holds(), *branches)


@OPERATORS.define("Loop")
def loop(
    node: Node, count: Tensor | None = None, condition: Tensor | None = None, *state: Any
) -> list[Tensor]:
    host, builder = node.host, node.builder
    most = LARGEST_SIZE if count is None else host.clamp(count.size(), 0, LARGEST_SIZE)
    if condition is not None:
        most = host.select(condition.holds(), most, 0)

    def step(position: Size, *carried: Tensor) -> Step:
        number = arrays.reshape(builder.constant([position], INT64), [])
        goes_on, *outputs = node.run_graph("body", [number, builder.constant(True, BOOL), *carried])
        is_unconditional = condition is None and count is not None
        return Step(
            outputs[: len(state)], outputs[len(state) :], is_unconditional or goes_on.holds()
        )

    final, stacked = control.loop(builder, most, state, step)
    return [*final, *stacked]


def _scan(
    node: Node, state: Sequence[Tensor], scanned: Sequence[Tensor], directions: Sequence[int]
) -> tuple[list[Tensor], list[Tensor]]:
    """Runs the body along the first axis of each scanned input."""
    length = scanned[0].shape[0]
    for other in scanned[1:]:
        length = node.host.require_equal(length, other.shape[0], "its inputs differ in length")

    def step(position: Size, *carried: Tensor) -> Step:
        pairs = zip(scanned, directions, strict=True)
        rows = [
            arrays.row(x, length - 1 - position if backward else position) for x, backward in pairs
        ]
        outputs = node.run_graph("body", [*carried, *rows])
        return Step(outputs[: len(state)], outputs[len(state) :])

    return control.loop(node.builder, length, state, step)


def _scanned_count(node: Node, inputs: Sequence[Tensor]) -> int:
    count = node.int("num_scan_inputs")
    if not 0 < count <= len(inputs):
        raise CompileError(f"num_scan_inputs {count} doesn't fit {len(inputs)} inputs")
    return count


@OPERATORS.define("Scan", since=8)
def batched_scan(node: Node, lengths: Tensor | None = None, *inputs: Tensor) -> list[Tensor]:
    if lengths is not None:
        raise CompileError("sequence_lens is not supported")
    count = _scanned_count(node, inputs)

    def one_batch(position: Size) -> Step:
        rows = [arrays.row(x, position) for x in inputs]
        final, stacked = _scan(
            node, rows[:-count], rows[-count:], node.ints("directions", [0] * count)
        )
        return Step([], [*final, *stacked])

    return control.loop(node.builder, inputs[0].shape[0], [], one_batch)[1]


@OPERATORS.define("Scan", since=9)
def scan(node: Node, *inputs: Tensor) -> list[Tensor]:
    count = _scanned_count(node, inputs)
    axes = zip(inputs[-count:], node.ints("scan_input_axes", [0] * count), strict=True)
    scanned = [arrays.move_axis(x, axis, 0) for x, axis in axes]
    directions = node.ints("scan_input_directions", [0] * count)
    final, stacked = _scan(node, inputs[:-count], scanned, directions)
    zeros = [0] * len(stacked)
    layouts = node.ints("scan_output_axes", zeros), node.ints("scan_output_directions", zeros)
    for x, axis, backward in zip(stacked, *layouts, strict=True):
        final.append(arrays.move_axis(arrays.flip(x, 0) if backward else x, 0, axis))
    return final
