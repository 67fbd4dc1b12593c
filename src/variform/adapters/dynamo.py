"""The back end of `torch.compile(model, backend="variform")`.

Dynamo hands over graphs that take their weights as arguments. AOTAutograd makes them functional,
and takes care of inputs that are updated in place. Each graph is decomposed while Dynamo still
collects guards on its sizes, and compiled at its first call, when the weights are at hand.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import onnx
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._inductor import list_mode_options
from torch.fx import GraphModule, Node

from variform import compiler
from variform.adapters.cores import split
from variform.errors import CompileError, Error, InputError
from variform.frontends.pytorch.decompositions import layouts
from variform.frontends.pytorch.exported import Exported
from variform.frontends.pytorch.graphs import export_graph
from variform.runtime.driver import Array
from variform.runtime.model import Model, load
from variform.runtime.scalars import dtype_named

# After this many sets of weights, a graph takes them as inputs, and is never compiled again.
_MOST_FROZEN = 4
_SAMPLES = 8
_NO_GRADIENTS = (
    "Variform compiles for inference and gives no gradients; "
    "train with the model itself, or with another back end of torch.compile"
)


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The only option is `freeze`: whether weights are packed into the module, as by default.

    Each `mode` of `torch.compile` gives the same code.
    """
    if mode is not None and mode not in (modes := list_mode_options()):
        raise CompileError(f"unknown mode {mode!r}; choose from {', '.join(modes)}")
    if unknown := set(options or ()) - {"freeze"}:
        raise CompileError(f"unknown option {min(unknown)!r}; the only one is 'freeze'")
    results = graph.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    differentiable = [
        isinstance(node, Node) and getattr(node.meta.get("example_value"), "requires_grad", False)
        for node in results
    ]
    forward = partial(_CompiledGraph, freeze=(options or {}).get("freeze", True))
    with torch.no_grad(), layouts.IdleDropout():
        run: Callable[..., Any] = aot_autograd(
            fw_compiler=forward, bw_compiler=_no_gradients, decompositions=layouts.RULES
        )(graph, example_inputs)
    if not any(differentiable):
        return run

    def run_without_gradients(*inputs: Any) -> list[Any]:
        with torch.no_grad():
            outputs = run(*inputs)
        anchor = torch.empty(0, requires_grad=True)
        with torch.enable_grad():
            return [
                _RefuseBackward.apply(output, anchor) if wanted else output
                for output, wanted in zip(outputs, differentiable, strict=True)
            ]

    return run_without_gradients


def _no_gradients(*arguments: Any) -> NoReturn:
    raise Error(_NO_GRADIENTS)


class _RefuseBackward(torch.autograd.Function):
    """Without it, `backward` would quietly leave this part of a model untrained."""

    @staticmethod
    def forward(context: Any, output: torch.Tensor, anchor: torch.Tensor) -> torch.Tensor:
        return output.detach()

    backward = staticmethod(_no_gradients)


class _Frozen(NamedTuple):
    """A model with weights built in. `views` keep their memory from being reused."""

    model: Model
    views: Sequence[Array]
    sample: bytes


class _CompiledGraph:
    _boxed_call = True  # AOTAutograd then passes the inputs as one list.

    def __init__(self, graph: GraphModule, example_inputs: Sequence[Any], freeze: bool) -> None:
        core, self._finish = split(graph)
        self._exported: Exported | None = None
        self._refusal: CompileError | None = None
        self._positions: Sequence[int] = ()
        if core.graph.output_node().args[0]:
            try:
                self._exported, self._positions = export_graph(core)
            except CompileError as error:
                # Raised from here, it would be buried in a report of Dynamo's.
                self._refusal = error
        facts = TracingContext.get().fw_metadata
        steady = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        self._weights = [at for at in self._positions if freeze and at in steady]
        self._others: Sequence[int] = ()
        self._frozen: dict[tuple[int, ...], _Frozen] = {}
        self._frozen_count = 0
        self._unfrozen: Model | None = None
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        if self._refusal is not None:
            raise self._refusal
        if self._exported is None:
            return self._finish.forward((), *inputs)
        with self._lock:
            model, positions = self._model_for(self._exported, inputs)
        specs = zip(positions, model.inputs, strict=True)
        outputs = model.run({spec.name: _as_array(inputs[at]) for at, spec in specs})
        return self._finish.forward(list(map(_as_tensor, outputs.values())), *inputs)

    def _model_for(self, exported: Exported, inputs: Sequence[Any]) -> tuple[Model, Sequence[int]]:
        """A model that is right for these weights, and the positions of the inputs it takes."""
        if not self._frozen_count:
            # An inference tensor doesn't count its changes.
            self._weights = [at for at in self._weights if not inputs[at].is_inference()]
            self._others = [at for at in self._positions if at not in self._weights]
        weights = [inputs[at] for at in self._weights]
        key = (*(each.data_ptr() for each in weights), *(each._version for each in weights))
        frozen = self._frozen.get(key)
        if frozen is not None and frozen.sample == _sample(frozen.views):
            return frozen.model, self._others
        if self._frozen_count < _MOST_FROZEN:
            self._frozen[key] = frozen = self._freeze(exported, inputs)
            self._frozen_count += 1
            return frozen.model, self._others
        if self._unfrozen is None:
            self._unfrozen = _load(exported)
        return self._unfrozen, self._positions

    def _freeze(self, exported: Exported, inputs: Sequence[Any]) -> _Frozen:
        model = onnx.ModelProto()
        model.CopyFrom(exported.model)
        names = dict(zip(self._positions, model.graph.input, strict=True))
        arrays = {names[at].name: _as_array(inputs[at]) for at in self._weights}
        for name, array in arrays.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        # A write through `.data` leaves the version as it is, so some elements are watched too.
        views = [a.ravel("K")[:: max(1, a.size // _SAMPLES) | 1] for a in arrays.values()]
        return _Frozen(_load(exported._replace(model=model)), views, _sample(views))


def _sample(views: Sequence[Array]) -> bytes:
    return b"".join([view.tobytes() for view in views])


def _load(exported: Exported) -> Model:
    module = compiler.compile(exported, None, compiler.Options("host"))
    return load(module, threads=torch.get_num_threads())


def _as_array(value: Any) -> Array:
    """Shares a tensor's memory."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if not value.is_cpu:
        raise InputError(f"Variform takes tensors on the CPU, and got one on {value.device}")
    if value.is_complex():
        return _as_array(torch.view_as_real(value.detach().resolve_conj()))
    if value.dtype is torch.bfloat16:
        return _as_array(value.detach().view(torch.int16)).view(dtype_named("bfloat16"))
    return np.asarray(value.numpy(force=True))


def _as_tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return _as_tensor(array.view(np.int16)).view(torch.bfloat16)
    # NumPy's strides for an empty array are all 0, which some views don't take.
    tensor = torch.from_numpy(array)
    return tensor if array.size else tensor.new_empty(array.shape)
