"""ONNX's standard backend interface: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep, namedtupledict

from variform.adapters.forms import Forms, Loaded
from variform.compiler.targets import FAMILIES
from variform.compiling import compile
from variform.errors import DeviceError, InputError
from variform.format import Archive
from variform.frontends.onnx.graphs import free_inputs
from variform.frontends.onnx.schemas import NEWEST_ML_OPSET, NEWEST_OPSET
from variform.frontends.onnx.table import MICROSOFT, ML
from variform.model_form import Form, Formed
from variform.runtime.devices import find_device
from variform.runtime.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _load(model: onnx.ModelProto, device: str, form: Form) -> Loaded:
    target = FAMILIES[device.partition(":")[0]].local_target
    archive = Archive(compile(Formed(model, form), targets=[target]))
    return Loaded(Model(archive, find_device(device, None), None), archive.manifest["metadata"])


class PreparedModel(BackendRep):
    """A compiled model. A call that needs another form of it compiles that."""

    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        self._inputs = [value.name for value in free_inputs(model.graph)]
        self._names = [value.name for value in model.graph.output]
        self._outputs = namedtupledict("Outputs", self._names)
        self._forms = Forms(partial(_load, model, device))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dictionary, a list in the model's order, or one array."""
        results = self._forms.run(self._by_name(inputs))
        outputs: tuple[Any, ...] = self._outputs(*(results[name] for name in self._names))
        return outputs

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(listed) != len(self._inputs):
                raise InputError(f"the model takes {len(self._inputs)} inputs, not {len(listed)}")
            return dict(zip(self._inputs, listed, strict=True))
        return inputs


class VariformBackend(Backend):
    """The devices are "CPU", "VULKAN" and "VULKAN:N"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.lower().partition(":")[0] in FAMILIES

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise DeviceError(f"device {device!r} is not one of {', '.join(FAMILIES).upper()}")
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
        opsets = {node.domain or MICROSOFT: 1, ML: NEWEST_ML_OPSET}
        opsets[""] = kwargs.get("opset_version", NEWEST_OPSET)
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
