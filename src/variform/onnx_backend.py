"""ONNX's standard backend interface: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep, namedtupledict

from variform.compiling import compile
from variform.errors import DeviceError, InputError
from variform.frontends.onnx import NeedsConstantInputsError
from variform.frontends.onnx.graphs import free_inputs
from variform.frontends.onnx.schemas import NEWEST_OPSET
from variform.runtime.model import Model, load

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"cpu": "host", "vulkan": "vulkan"}
_MOST_SPECIALIZATIONS = 64


class PreparedModel(BackendRep):
    """A compiled model. If an input decides a rank or axes, it is compiled for each value."""

    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        self._model, self._device = model, device
        self._inputs = [value.name for value in free_inputs(model.graph)]
        self._outputs = namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._fixed: list[str] = []
        self._specialized = lru_cache(_MOST_SPECIALIZATIONS)(self._load)
        try:
            self._specialized()
        except NeedsConstantInputsError as error:
            self._fixed += error.inputs

    def _load(self, *constants: bytes) -> Model:
        model = self._model
        if constants:
            model = onnx.ModelProto()
            model.CopyFrom(self._model)
            model.graph.initializer.extend(map(onnx.TensorProto.FromString, constants))
        module = compile(model, targets=[_TARGETS[self._device.partition(":")[0]]])
        return load(module, device=self._device)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dictionary, a list in the model's order, or one array."""
        given = self._by_name(inputs)
        while True:
            arrays = ((np.asarray(given[name]), name) for name in self._fixed)
            constants = [onnx.numpy_helper.from_array(*each).SerializeToString() for each in arrays]
            try:
                loaded = self._specialized(*constants)
                break
            except NeedsConstantInputsError as error:
                self._fixed += error.inputs
        results = loaded.run({name: given[name] for name in given if name not in self._fixed})
        ordered = (results[output.name] for output in self._model.graph.output)
        outputs: tuple[Any, ...] = self._outputs(*ordered)
        return outputs

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(listed) != len(self._inputs):
                raise InputError(f"the model takes {len(self._inputs)} inputs, not {len(listed)}")
            return dict(zip(self._inputs, listed, strict=True))
        if missing := [name for name in self._inputs if name not in inputs]:
            raise InputError(f"input {missing[0]!r} is missing")
        return inputs


class VariformBackend(Backend):
    """The devices are "CPU", "VULKAN" and "VULKAN:N"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.lower().partition(":")[0] in _TARGETS

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise DeviceError(f"device {device!r} is not one of CPU, VULKAN")
        return PreparedModel(model, device.lower())

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[NDArray[Any]],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        given = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opsets = {"": kwargs.get("opset_version", NEWEST_OPSET), node.domain or "com.microsoft": 1}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, results),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device).run(given)


is_compatible = VariformBackend.is_compatible
prepare = VariformBackend.prepare
run_model = VariformBackend.run_model
run_node = VariformBackend.run_node
supports_device = VariformBackend.supports_device
