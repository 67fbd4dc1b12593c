"""ONNX's standard backend interface: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep, namedtupledict

from variform.compiler.targets import FAMILIES
from variform.compiling import compile
from variform.errors import DeviceError, InputError
from variform.frontends.onnx import NeedsConstantInputsError, NeedsFixedShapesError
from variform.frontends.onnx.graphs import free_inputs
from variform.frontends.onnx.ordering import all_nodes
from variform.frontends.onnx.schemas import NEWEST_OPSET
from variform.runtime.model import Model, load

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MOST_SPECIALIZATIONS = 64

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def _squeezes_any_axis(node: onnx.NodeProto) -> bool:
    return node.op_type == "Squeeze" and not node.attribute and not any(node.input[1:])


def _has_fixed_shape(value: onnx.ValueInfoProto) -> bool:
    type = value.type.tensor_type
    return type.HasField("shape") and all(size.HasField("dim_value") for size in type.shape.dim)


class PreparedModel(BackendRep):
    """A compiled model. If inputs decide a rank or axes, it is compiled for each value or shape."""

    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        self._model, self._device = model, device
        self._inputs = [value.name for value in free_inputs(model.graph)]
        self._defaults = [each.name for each in model.graph.input if each.name not in self._inputs]
        self._outputs = namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._constant_inputs: tuple[str, ...] = ()
        self._fixes_shapes = any(map(_squeezes_any_axis, all_nodes(model.graph.node)))
        self._specialized = lru_cache(_MOST_SPECIALIZATIONS)(self._load)
        try:
            self._specialized((), ())
        except NeedsConstantInputsError as error:
            self._constant_inputs = error.inputs
        except NeedsFixedShapesError:
            if all(map(_has_fixed_shape, free_inputs(model.graph))):
                raise
            self._fixes_shapes = True

    def _load(self, constants: tuple[bytes, ...], shapes: _Shapes) -> Model:
        model = self._model
        if constants:
            model = onnx.ModelProto()
            model.CopyFrom(self._model)
            # Of two initializers with one name, the later counts.
            model.graph.initializer.extend(map(onnx.TensorProto.FromString, constants))
        target = FAMILIES[self._device.partition(":")[0]].local_target
        return load(compile(model, targets=[target], shapes=dict(shapes)), device=self._device)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dictionary, a list in the model's order, or one array."""
        given = self._by_name(inputs)
        while True:
            fixed = [name for name in (*self._constant_inputs, *self._defaults) if name in given]
            tensors = (onnx.numpy_helper.from_array(np.asarray(given[n]), n) for n in fixed)
            constants = tuple(tensor.SerializeToString() for tensor in tensors)
            shaped = [name for name in self._inputs if self._fixes_shapes and name not in fixed]
            shapes = tuple((name, np.shape(given[name])) for name in shaped)
            try:
                loaded = self._specialized(constants, shapes)
                break
            except NeedsConstantInputsError as error:
                self._constant_inputs += error.inputs
            except NeedsFixedShapesError:
                if self._fixes_shapes:
                    raise
                self._fixes_shapes = True
        results = loaded.run({name: given[name] for name in given if name not in fixed})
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
