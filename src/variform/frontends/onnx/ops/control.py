"""Operators that run graphs."""

from collections.abc import Sequence
from typing import Any

from variform.builder import Tensor, arrays, control
from variform.builder.control import Step
from variform.builder.core import NeedsFixedShapesError, NotConstantError
from variform.builder.dtypes import BOOL, INT64
from variform.builder.host import LARGEST_SIZE
from variform.errors import CompileError
from variform.frontends.onnx import carrying
from variform.frontends.onnx.containers import Maybe
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.sequences import element
from variform.frontends.onnx.table import OperatorTable
from variform.ir.diagnostics import IRError
from variform.ir.expressions import Size

OPERATORS = OperatorTable()


# Starts the message of the check that stands for a branch.
UNBUILT = "its branch can't run on such inputs"


@OPERATORS.define("If")
def if_operator(node: Node, condition: Tensor) -> list[Any]:
    """If the sides can't both be built, or differ in rank, only one is, behind a check."""
    holds, built = condition.holds(), []

    def side(which: bool) -> list[Any]:
        values = node.run_graph("then_branch" if which else "else_branch", [])
        built.append(which)
        return values

    if isinstance(holds, bool):
        return side(holds)
    try:
        return carrying.branch(node.builder, holds, side)
    except NeedsFixedShapesError:
        if not node.scope.guesses.can_be_corrected:
            raise
        guess, message = True, "its branches differ in rank, and one call takes both"
    except IRError as error:
        if isinstance(error.__cause__, NeedsFixedShapesError | NotConstantError):
            raise
        guess, message = bool(built), f"{UNBUILT}: {error}"
    return side(node.guess(holds, guess, message))


@OPERATORS.define("Loop")
def loop(
    node: Node, count: Tensor | None = None, condition: Tensor | None = None, *state: Any
) -> list[Any]:
    host, builder = node.host, node.builder
    most = LARGEST_SIZE if count is None else host.clamp(count.size(), 0, LARGEST_SIZE)
    if condition is not None:
        most = host.select(condition.holds(), most, 0)

    # Optionals that the body gives back plain, and so full.
    filled: set[int] = set()

    def step(position: Size, *carried: Any) -> Step:
        number = arrays.reshape(builder.constant([position], INT64), [])
        goes_on, *outputs = node.run_graph("body", [number, builder.constant(True, BOOL), *carried])
        for i, (old, new) in enumerate(zip(carried, outputs, strict=False)):
            if isinstance(old, Maybe) and not isinstance(new, Maybe):
                outputs[i] = Maybe.of(builder, new)
                filled.add(i)
        is_unconditional = condition is None and count is not None
        return Step(
            outputs[: len(state)], outputs[len(state) :], is_unconditional or goes_on.holds()
        )

    final, stacked = carrying.loop(builder, most, state, step)
    return [*(element(node, x) if i in filled else x for i, x in enumerate(final)), *stacked]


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
