"""Recurrent layers. The inputs of all steps are multiplied at once, ahead of the loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from variform.builder import Scalar, Tensor, arrays, control, reducing
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.activations import FUNCTIONS
from variform.frontends.onnx.ops.slicing import reverse_prefixes
from variform.frontends.onnx.schemas import default_attributes, find_schema
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size

OPERATORS = OperatorTable()

Activation = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[str, ...]]] = {
    **FUNCTIONS,
    "Tanh": (lambda x: x.tanh(), ()),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, ("alpha", "beta")),
    "ScaledTanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, ("alpha", "beta")),
}


class _Direction(NamedTuple):
    """The parameters of one direction, apart from those that act on the input."""

    node: Node
    weights: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    rounded: Activation

    def project(self, hidden: Tensor) -> Tensor:
        return _project(self.rounded(hidden), self.weights, self.bias)

    def activate(self, number: int, x: Tensor) -> Tensor:
        if self.node.has("clip"):
            x = x.clamp(-self.node.float("clip"), self.node.float("clip"))
        return self.activations[number](x)


def _project(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    batch = range(x.rank - 1)
    return reducing.einsum(x, [*batch, "k"], weights, "nk", [*batch, "n"]) + bias


def _parts(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    return arrays.split(x, axis, [x.shape[axis] // count] * count)


def _simple_cell(cell: _Direction, given: Tensor, hidden: Tensor) -> list[Tensor]:
    return [cell.activate(0, given + cell.project(hidden))]


def _gated_cell(cell: _Direction, given: Tensor, hidden: Tensor) -> list[Tensor]:
    given_update, given_reset, given_new = _parts(given, 3)
    weights, bias, size = cell.weights, cell.bias, hidden.shape[-1]
    is_late = cell.node.flag("linear_before_reset")
    count = 3 if is_late else 2
    gates = (arrays.narrow(each, 0, 0, count * size) for each in (weights, bias))
    own_update, own_reset, *rest = _parts(_project(hidden, *gates), count)
    update = cell.activate(0, given_update + own_update)
    reset = cell.activate(0, given_reset + own_reset)
    if is_late:
        own_new = reset * rest[0]
    else:
        own_new = _project(reset * hidden, _parts(weights, 3, 0)[2], _parts(bias, 3)[2])
    return [(1 - update) * cell.activate(1, given_new + own_new) + update * hidden]


def _memory_cell(cell: _Direction, given: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    admit, emit, keep, new = _parts(given + cell.project(hidden), 4)
    peepholes = [] if cell.peepholes is None else _parts(cell.peepholes, 3)
    if peepholes:
        admit, keep = admit + peepholes[0] * memory, keep + peepholes[2] * memory
    admit = cell.activate(0, admit)
    keep = 1 - admit if cell.node.flag("input_forget") else cell.activate(0, keep)
    memory = keep * memory + admit * cell.activate(1, new)
    emit = cell.activate(0, emit + peepholes[1] * memory if peepholes else emit)
    return [emit * cell.activations[2](memory), memory]


class _Kind(NamedTuple):
    step: Callable[..., list[Tensor]]
    gates: int
    states: int
    activations: tuple[str, ...]
    # What happens to the input and the hidden state before their products.
    rounded: Activation = lambda x: x
    # Takes one direction's W or R, which of the two it is, and the direction's number.
    decoded: Callable[[Tensor, int, int], Tensor] = lambda matrix, *_: matrix


LSTM = _Kind(_memory_cell, 4, 2, ("Sigmoid", "Tanh", "Tanh"))
_KINDS = {
    "RNN": _Kind(_simple_cell, 1, 1, ("Tanh",)),
    "GRU": _Kind(_gated_cell, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": LSTM,
}


def _activations(node: Node, defaults: Sequence[str]) -> list[Activation]:
    """Each function takes as many of the listed alphas and betas as it needs."""
    listed = [iter(node.floats(f"activation_{name}", [])) for name in ("alpha", "beta")]
    spellings = {name.lower(): name for name in _ACTIVATIONS}
    found: list[Activation] = []
    for given in node.strings("activations", defaults):
        if given.lower() not in spellings:
            raise CompileError(f"activation {given!r} is not supported")
        function, attributes = _ACTIVATIONS[spellings[given.lower()]]
        schema = find_schema("", spellings[given.lower()], max(node.opset, 10))
        usual = (
            {name: each.f for name, each in default_attributes(schema).items()} if schema else {}
        )
        numbers = [next(listed[i], usual.get(name, 0.0)) for i, name in enumerate(attributes)]
        found.append(partial(_apply, function, numbers))
    return found


def _apply(function: Callable[..., Scalar], numbers: Sequence[float], x: Tensor) -> Tensor:
    return x.map(lambda element: function(element, *numbers))


def _run(
    kind: _Kind, cell: _Direction, given: Tensor, state: Sequence[Tensor], lengths: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    def step(position: Size, *old: Tensor) -> control.Step:
        new = kind.step(cell, arrays.row(given, position), *old)
        if lengths is None:
            return control.Step(new, new[:1])
        is_live = arrays.unsqueeze(lengths, 1) > position
        return control.Step(list(map(is_live.select, new, old)), [is_live.select(new[0], 0)])

    final, (outputs,) = control.loop(given.builder, given.shape[0], state, step)
    if lengths is not None:
        final = [(arrays.unsqueeze(lengths, 1) > 0).select(each, 0) for each in final]
    return final, outputs


@OPERATORS.define(*_KINDS, widen=True)
def recurrent(node: Node, *inputs: Any) -> list[Tensor]:
    return layer(node, _KINDS[node.op_type], *inputs)


def layer(
    node: Node,
    kind: _Kind,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> list[Tensor]:
    builder = node.builder
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]

    def swapped(each: Tensor) -> Tensor:
        return arrays.transpose(each, (1, 0, 2)) if node.flag("layout") else each

    def reversed_in_time(each: Tensor) -> Tensor:
        return arrays.flip(each, 0) if lengths is None else reverse_prefixes(each, lengths, 0, 1)

    x, size, count = swapped(x), recurrence.shape[-1], len(backwards)
    _, batch, depth = x.shape
    bias = builder.full([count, 2 * kind.gates * size], 0, x.dtype) if bias is None else bias
    zeros = builder.full([count, batch, size], 0, x.dtype)
    state = [zeros if each is None else swapped(each) for each in (hidden, memory)[: kind.states]]
    arrays.require_shape(weights, [count, kind.gates * size, depth], "W")
    arrays.require_shape(recurrence, [count, kind.gates * size, size], "R")
    arrays.require_shape(bias, [count, 2 * kind.gates * size], "B")
    for each in state:
        arrays.require_shape(each, zeros.shape, "an initial state")
    activations = _activations(node, kind.activations * count)
    finals, outputs = [], []
    for number, is_backward in enumerate(backwards):
        input_bias, own_bias = _parts(arrays.row(bias, number), 2)
        own_peepholes = None if peepholes is None else arrays.row(peepholes, number)
        own_activations = activations[number * len(kind.activations) :]
        own_weights = kind.decoded(arrays.row(recurrence, number), 1, number)
        cell = _Direction(node, own_weights, own_bias, own_peepholes, own_activations, kind.rounded)
        steps = kind.rounded(reversed_in_time(x) if is_backward else x)
        given = _project(steps, kind.decoded(arrays.row(weights, number), 0, number), input_bias)
        final, output = _run(
            kind, cell, given, [arrays.row(each, number) for each in state], lengths
        )
        finals.append(final)
        outputs.append(reversed_in_time(output) if is_backward else output)
    stacked = arrays.stack(outputs, 1)
    last = [swapped(arrays.stack(parts, 0)) for parts in zip(*finals, strict=True)]
    return [arrays.move_axis(stacked, 2, 0) if node.flag("layout") else stacked, *last]
