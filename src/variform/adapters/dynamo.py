"""The back end of `torch.compile(model, backend="variform")`.

Dynamo hands over graphs that take their weights as arguments. AOTAutograd makes them functional,
and takes care of inputs that are updated in place and of outputs that are views. Each graph is
exported at its first call, when real tensors are at hand and nothing else is being traced.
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
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from variform import compiler
from variform.adapters.decompositions import decompositions
from variform.errors import CompileError, Error, InputError
from variform.frontends.pytorch import export
from variform.frontends.pytorch.exported import Exported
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
    graph: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The only option is `freeze`: whether weights are packed into the module, as by default."""
    if unknown := set(options or ()) - {"freeze"}:
        raise CompileError(f"unknown option {min(unknown)!r}; the only one is 'freeze'")
    results = graph.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    differentiable = [
        isinstance(node, Node) and getattr(node.meta.get("example_value"), "requires_grad", False)
        for node in results
    ]
    forward = partial(_CompiledGraph, freeze=(options or {}).get("freeze", True))
    with torch.no_grad():
        run: Callable[..., Any] = aot_autograd(
            fw_compiler=forward, bw_compiler=_no_gradients, decompositions=decompositions()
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
        self._traceable = _Traceable(graph)
        facts = TracingContext.get().fw_metadata
        steady = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        self._weights = [at for at in self._traceable.positions if freeze and at in steady]
        self._exported: Exported | None = None
        self._frozen: dict[tuple[int, ...], _Frozen] = {}
        self._frozen_count = 0
        self._unfrozen: Model | None = None
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> list[Any]:
        if not self._traceable.computed:
            return self._traceable.results(())
        with self._lock:
            model, positions = self._model_for(inputs)
        outputs = model.run(
            {
                spec.name: _as_array(inputs[at]).reshape(spec.shape)
                if isinstance(inputs[at], int)
                else _as_array(inputs[at])
                for at, spec in zip(positions, model.inputs, strict=True)
            }
        )
        return self._traceable.results(list(outputs.values()))

    def _model_for(self, inputs: Sequence[Any]) -> tuple[Model, Sequence[int]]:
        """A model that is right for these weights, and the positions of the inputs it takes."""
        if self._exported is None:
            self._exported = self._traceable.export(inputs)
            # An inference tensor doesn't count its changes.
            self._weights = [at for at in self._weights if not inputs[at].is_inference()]
            self._others = [at for at in self._traceable.positions if at not in self._weights]
        weights = [inputs[at] for at in self._weights]
        key = (*(each.data_ptr() for each in weights), *(each._version for each in weights))
        frozen = self._frozen.get(key)
        if frozen is not None and frozen.sample == _sample(frozen.views):
            return frozen.model, self._others
        if self._frozen_count < _MOST_FROZEN:
            self._frozen[key] = frozen = self._freeze(self._exported, inputs)
            self._frozen_count += 1
            return frozen.model, self._others
        if self._unfrozen is None:
            self._unfrozen = _load(self._exported)
        return self._unfrozen, self._traceable.positions

    def _freeze(self, exported: Exported, inputs: Sequence[Any]) -> _Frozen:
        model = onnx.ModelProto()
        model.CopyFrom(exported.model)
        names = dict(zip(self._traceable.positions, model.graph.input, strict=True))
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


class _Traceable(torch.nn.Module):
    """A graph that reads its sizes from its tensors, and gives only what has to be computed."""

    def __init__(self, graph: GraphModule) -> None:
        super().__init__()
        self.traced = graph
        self._examples = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
        dimensions = {
            size.node.expr: (at, axis)
            for at, example in enumerate(self._examples)
            if isinstance(example, torch.Tensor)
            for axis, size in enumerate(example.shape)
            if isinstance(size, torch.SymInt)
        }
        self._sizes = {
            at: dimensions[example.node.expr]
            for at, example in enumerate(self._examples)
            if isinstance(example, torch.SymInt) and example.node.expr in dimensions
        }
        self.positions = [at for at in range(len(self._examples)) if at not in self._sizes]
        self._results: Any = graph.graph.output_node().args[0]
        self.computed = [at for at, each in enumerate(self._results) if isinstance(each, Node)]
        self._is_tensor = [
            isinstance(self._results[at].meta["val"], torch.Tensor) for at in self.computed
        ]
        self.training = graph.training = False

    def forward(self, inputs: Sequence[Any]) -> list[Any]:
        given = dict(zip(self.positions, inputs, strict=True))
        given |= {at: given[source].shape[axis] for at, (source, axis) in self._sizes.items()}
        results = self.traced(*(given[at] for at in sorted(given)))
        return [results[at] for at in self.computed]

    def export(self, inputs: Sequence[Any]) -> Exported:
        examples = [inputs[at] for at in self.positions]
        examples = [x.detach() if isinstance(x, torch.Tensor) else x for x in examples]
        dynamic = [_dynamic_dimensions(self._examples[at]) for at in self.positions]
        # AOTAutograd watches a graph's first call through a dispatch mode, which breaks tracing.
        with torch.no_grad(), _disable_current_modes():
            return export(self, (examples,), (dynamic,))

    def results(self, arrays: Sequence[Array]) -> list[Any]:
        results = list(self._results)
        for at, array, is_tensor in zip(self.computed, arrays, self._is_tensor, strict=True):
            results[at] = _as_tensor(array) if is_tensor else array.item()
        return results


def _dynamic_dimensions(example: Any) -> Any:
    automatic = torch.export.Dim.AUTO
    if not isinstance(example, torch.Tensor):
        return automatic
    return {axis: automatic for axis, n in enumerate(example.shape) if isinstance(n, torch.SymInt)}


def _as_array(value: Any) -> Array:
    """Shares a tensor's memory."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if not value.is_cpu:
        raise InputError(f"Variform takes tensors on the CPU, and got one on {value.device}")
    if value.dtype is torch.bfloat16:
        return _as_array(value.detach().view(torch.int16)).view(dtype_named("bfloat16"))
    return np.asarray(value.numpy(force=True))


def _as_tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
