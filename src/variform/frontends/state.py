"""Tying the outputs that a caller would feed back to the inputs that they would go to."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from variform.builder.views import appended_to
from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import shape_of
from variform.errors import CompileError
from variform.ir.attributes import StringAttr
from variform.ir.types import DYNAMIC, FloatType
from variform.transforms.ports import Port, inputs_of, outputs_of, set_ports

# For each input that is state, the output that is its next value.
State: TypeAlias = Mapping[str, str] | Literal["auto"] | None

_WORDS_OF_TIME = {
    *("past", "prev", "previous", "initial", "init", "in", "input"),
    *("present", "next", "new", "final", "updated", "out", "output"),
}
_WORDS_OF_STATE = {"past", "prev", "previous", "cache", "state", "states", "memory", "h", "c"}
_SPELLINGS = {r"^past_key_values": "past", r"^(h|c|state)_?[0nN]$": r"\1"}


def checked_state(state: object) -> State:
    if state is None or state == "auto":
        return "auto" if state else None
    if isinstance(state, Mapping) and all(isinstance(n, str) for n in (*state, *state.values())):
        return dict(state) or None
    raise CompileError(f"state must be \"auto\" or map inputs' names to outputs', not {state!r}")


def named_pairs(state: State, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """For "auto", the pairs whose names differ only as "past" and "present" do."""
    if state != "auto":
        return {name: output for name, output in dict(state or {}).items() if name in inputs}
    stems = {_stem(name): name for name in outputs}
    candidates = (name for name in inputs if _WORDS_OF_STATE.intersection(_words(name)))
    return {name: stems[_stem(name)] for name in candidates if _stem(name) in stems}


def _words(name: str) -> list[str]:
    for pattern, spelling in _SPELLINGS.items():
        name = re.sub(pattern, spelling, name)
    return re.findall(r"[a-z]+|\d+", name.lower())


def _stem(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if word not in _WORDS_OF_TIME)


def tie_state(functions: Sequence[FuncOp], state: State) -> None:
    """Moves each pair to the end of its function's signature, and marks it."""
    if state is None:
        return
    tied = [name for function in functions for name in _tie(function, state)]
    inputs, outputs = (
        ", ".join(port.name for function in functions for port in ports_of(function))
        for ports_of in (inputs_of, outputs_of)
    )
    if state == "auto" and not tied:
        raise CompileError(
            f"found no state among the inputs ({inputs}) and the outputs ({outputs}); "
            "name each pair, as in --state INPUT=OUTPUT"
        )
    for name in () if state == "auto" else state:
        if name not in tied:
            raise CompileError(f"state: there is no input {name!r}; the inputs are {inputs}")


def _tie(function: FuncOp, state: State) -> list[str]:
    inputs = {port.name: port for port in inputs_of(function)}
    outputs = {port.name: port for port in outputs_of(function)}
    pairs = named_pairs(state, list(inputs), list(outputs))
    if state == "auto":
        pairs = {name: to for name, to in pairs.items() if _fits(inputs[name], outputs[to])}
        pairs = _caches(list(inputs.values()), list(outputs.values())) | pairs
    for name, output in pairs.items():
        _check_pair(inputs[name], output, outputs, list(pairs.values()))
    if not pairs:
        return []
    others = [port for name, port in inputs.items() if name not in pairs]
    names = [name for name in inputs if name in pairs]
    states = [_as_state(inputs[name], outputs[pairs[name]], others) for name in names]
    results = [port for name, port in outputs.items() if name not in pairs.values()]
    set_ports(function, others + states, results + [outputs[pairs[name]] for name in names])
    function.attributes[flow.FED_BACK] = StringAttr(json.dumps(pairs))
    return names


def _caches(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """Whatever their names, the outputs that are an input of floats with more behind it."""
    names = {port.value: port.name for port in inputs}
    found = ((appended_to(port.value), port) for port in outputs)
    return {
        names[append.past]: port.name
        for append, port in found
        if append and append.past in names
        if (type := shaped_type(append.past)).rank > 2 and isinstance(type.element, FloatType)
        if type.shape[append.axis] == DYNAMIC
    }


def _fits(given: Port, result: Port) -> bool:
    sizes = zip(given.dims, result.dims, strict=False)
    differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    return given.dtype == result.dtype and len(given.dims) == len(result.dims) and not differs


def _check_pair(given: Port, name: str, outputs: Mapping[str, Port], tied: Sequence[str]) -> None:
    if name not in outputs:
        raise CompileError(
            f"state: there is no output {name!r}; the outputs are {', '.join(outputs)}"
        )
    if tied.count(name) > 1:
        raise CompileError(f"state: output {name!r} is fed back to several inputs")
    if not _fits(given, outputs[name]):
        raise CompileError(f"state: output {outputs[name]} doesn't fit input {given}")


def _as_state(port: Port, result: Port, others: Sequence[Port]) -> Port:
    """A stream starts with zeros, whose sizes are 0 unless another input has the same symbol.

    Where no axis has such a symbol, the first one that doesn't grow is taken to be the batch.
    """
    dims, known = list(port.dims), {size for other in others for size in other.dims}
    batch = next((other.dims[0] for other in others if other.dims), None)
    growth = [b - a for a, b in zip(shape_of(port.value), shape_of(result.value), strict=True)]
    if append := appended_to(result.value):
        # What is appended may fix a size that the model leaves open, such as a head's depth.
        sizes = enumerate(shape_of(append.new))
        dims = [
            n if isinstance(n, int) and axis != append.axis else dims[axis] for axis, n in sizes
        ]
    open_axes = [axis for axis, size in enumerate(dims) if isinstance(size, str)]
    steady = [
        axis
        for axis in open_axes
        if (
            append.axis != axis
            if append
            else growth[axis] == 0 or result.dims[axis] in ("?", batch)
        )
    ]
    if steady and batch is not None and not any(dims[axis] in known for axis in open_axes):
        dims[steady[0]] = batch
    return port._replace(dims=tuple(dims), state="value")
