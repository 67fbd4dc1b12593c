"""Recurrent layers. The inputs of all steps are multiplied at once, ahead of the loop."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from variform.builder import Scalar, Tensor, arrays, control, reducing
from variform.builder.dtypes import INT32
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.activations import FUNCTIONS
from variform.frontends.onnx.schemas import default_attributes, find_schema
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()

Activation = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[str, ...]]] = {
    **FUNCTIONS,
    "Tanh": (lambda x: x.tanh(), ()),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, ("alpha", "beta")),
    "ScaledTanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, ("alpha", "beta")),
}
# Two directions take their steps together if all their weights fit in one core's cache. Else they
# take turns, and the threads share each one's weights.
_CACHED_WEIGHTS = 1 << 18


class _Cell(NamedTuple):
    """The parameters that don't act on the input: of one direction, or with an axis for both."""

    node: Node
    weights: Tensor
    # Only a GRU has one that can't be added to the input's.
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    rounded: Activation

    def project(self, hidden: Tensor) -> Tensor:
        return _project(self.rounded(hidden), self.weights)

    def activate(self, number: int, x: Tensor) -> Tensor:
        if self.node.has("clip"):
            x = x.clamp(-self.node.float("clip"), self.node.float("clip"))
        return self.activations[number](x)


def _project(x: Tensor, weights: Tensor) -> Tensor:
    batch, directions = range(x.rank - 1), range(weights.rank - 2)
    return reducing.einsum(x, [*batch, "k"], weights, [*directions, "n", "k"], [*batch, "n"])


def _parts(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    return arrays.split(x, axis, [x.shape[axis] // count] * count)


def _simple_cell(cell: _Cell, given: Tensor, hidden: Tensor) -> list[Tensor]:
    return [cell.activate(0, given + cell.project(hidden))]


def _gated_cell(cell: _Cell, given: Tensor, hidden: Tensor) -> list[Tensor]:
    given_update, given_reset, given_new = _parts(given, 3)
    weights, bias, size = cell.weights, cell.bias, hidden.shape[-1]
    is_late = cell.node.flag("linear_before_reset")
    count = 3 if is_late else 2
    own = _project(hidden, arrays.narrow(weights, -2, 0, count * size))
    own_update, own_reset, *rest = _parts(own + arrays.narrow(bias, -1, 0, count * size), count)
    update = cell.activate(0, given_update + own_update)
    reset = cell.activate(0, given_reset + own_reset)
    if is_late:
        own_new = reset * rest[0]
    else:
        own_new = _project(reset * hidden, _parts(weights, 3, -2)[2]) + _parts(bias, 3)[2]
    return [(1 - update) * cell.activate(1, given_new + own_new) + update * hidden]


def _memory_cell(cell: _Cell, given: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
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
    keeps_bias: bool = False
    # What happens to the input and the hidden state before their products.
    rounded: Activation = lambda x: x
    # Takes one direction's W or R, which of the two it is, and the direction's number.
    decoded: Callable[[Tensor, int, int], Tensor] | None = None


LSTM = _Kind(_memory_cell, 4, 2, ("Sigmoid", "Tanh", "Tanh"))
_KINDS = {
    "RNN": _Kind(_simple_cell, 1, 1, ("Tanh",)),
    "GRU": _Kind(_gated_cell, 3, 1, ("Sigmoid", "Tanh"), keeps_bias=True),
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
    kind: _Kind,
    cell: _Cell,
    given: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None,
    outputs: Tensor,
    backwards: Mapping[int, bool],
) -> list[Tensor]:
    """Gives `outputs` with the directions in `backwards` filled in, and then the last state."""
    builder, steps = given.builder, given.shape[0]

    def step(position: Size, outputs: Tensor, *old: Tensor) -> control.Step:
        times = [steps - 1 - position if each else position for each in backwards.values()]

        def time_of(direction: Scalar) -> Scalar:
            return direction * (times[-1] - times[0]) + times[0]

        def of_both(direction: Scalar, item: Scalar, gate: Scalar) -> Scalar:
            return given[time_of(direction), item, direction, gate]

        if len(times) == 1:
            now = arrays.row(given, times[0])
        else:
            now = builder.generate([*old[0].shape[:2], given.shape[-1]], of_both)
        new = kind.step(cell, now, *old)
        shown = new[0]
        if lengths is not None:
            is_live = builder.generate(
                [*shown.shape[:-1], 1], lambda *at: time_of(at[0]) < lengths[at[-2]].as_index()
            )
            new, shown = list(map(is_live.select, new, old)), is_live.select(shown, 0)
        rows = arrays.reshape(shown, [1, len(times), *outputs.shape[2:]])
        for number, time, row in zip(backwards, times, _parts(rows, len(times), 1), strict=True):
            outputs = arrays.insert(row, outputs, [time, number, 0, 0])
        return control.Step([outputs, *new])

    outputs, *final = control.loop(builder, steps, [outputs, *state], step)[0]
    if lengths is not None:
        final = [(arrays.unsqueeze(lengths, 1) > 0).select(each, 0) for each in final]
    return [outputs, *final]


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

    x, size, count = swapped(x), recurrence.shape[-1], len(backwards)
    steps, batch, depth = x.shape
    bias = builder.full([count, 2 * kind.gates * size], 0, x.dtype) if bias is None else bias
    zeros = builder.full([count, batch, size], 0, x.dtype)
    state = [zeros if each is None else swapped(each) for each in (hidden, memory)[: kind.states]]
    arrays.require_shape(weights, [count, kind.gates * size, depth], "W")
    arrays.require_shape(recurrence, [count, kind.gates * size, size], "R")
    arrays.require_shape(bias, [count, 2 * kind.gates * size], "B")
    for each in state:
        arrays.require_shape(each, zeros.shape, "an initial state")
    if lengths is not None:
        arrays.require_shape(lengths, [batch], "the sequence lengths")
        lengths = lengths.map(
            lambda n: arrays.checked_position(n, steps + 1, wraps=False).astype(INT32)
        )
    activations = _activations(node, kind.activations * count)
    input_bias, own_bias = _parts(bias, 2)
    input_bias = input_bias if kind.keeps_bias else input_bias + own_bias
    outputs = builder.empty([steps, count, batch, size], x.dtype)

    def run(number: int | None, outputs: Tensor) -> list[Tensor]:
        """One direction, or for None both."""

        def own(each: Tensor) -> Tensor:
            if number is not None:
                return arrays.row(each, number)
            return arrays.unsqueeze(each, 1) if each.rank == 2 else each

        matrices = [own(weights), own(recurrence)]
        if kind.decoded and number is not None:
            matrices = [kind.decoded(each, which, number) for which, each in enumerate(matrices)]
        gates = matrices[0].shape[:-1]
        given = _project(kind.rounded(x), arrays.reshape(matrices[0], [product(gates), depth]))
        given = arrays.reshape(given + arrays.flatten(own(input_bias)), [steps, batch, *gates])
        functions = activations[(number or 0) * len(kind.activations) :]
        own_peepholes = None if peepholes is None else own(peepholes)
        cell = _Cell(node, matrices[1], own(own_bias), own_peepholes, functions, kind.rounded)
        ways = dict(enumerate(backwards)) if number is None else {number: backwards[number]}
        return _run(kind, cell, given, list(map(own, state)), lengths, outputs, ways)

    if count == 2 and _can_step_together(node, kind, recurrence):
        outputs, *last = run(None, outputs)
    else:
        finals = []
        for number in range(count):
            outputs, *final = run(number, outputs)
            finals.append(final)
        last = [arrays.stack(parts, 0) for parts in zip(*finals, strict=True)]
    outputs = arrays.move_axis(outputs, 2, 0) if node.flag("layout") else outputs
    return [outputs, *map(swapped, last)]


def _can_step_together(node: Node, kind: _Kind, recurrence: Tensor) -> bool:
    names, count = node.strings("activations", []), product(recurrence.shape)
    has_numbers = node.has("activation_alpha") or node.has("activation_beta")
    are_alike = names[: len(names) // 2] == names[len(names) // 2 :] and not has_numbers
    return are_alike and not kind.decoded and isinstance(count, int) and count <= _CACHED_WEIGHTS
