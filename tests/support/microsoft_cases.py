"""Nodes of ONNX Runtime's own operators, with inputs by the names in its schemas."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

from tests.support.onnx_models import Constant, assert_same_outputs, run_onnxruntime, single_node

_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return _rng.integers(low, high, shape).astype(dtype)


@cache
def runtime_schemas():
    """The first version of each operator."""
    schemas = sorted(get_all_operator_schema(), key=lambda each: -each.since_version)
    return {(each.domain, each.name): each for each in schemas}


class Case(NamedTuple):
    """`given` holds the inputs and the attributes. The node has every output, or `outputs`."""

    op_type: str
    given: dict
    outputs: int | None = None
    # By how much a result may be off, where rounding to integers can go either way.
    slack: float = 0
    onnx_opset: int = 21

    @property
    def key(self):
        is_microsoft = ("com.microsoft", self.op_type) in runtime_schemas()
        return "com.microsoft" if is_microsoft else "", self.op_type

    def model(self, dynamic=False):
        schema, attributes = runtime_schemas()[self.key], dict(self.given)
        arguments = [attributes.pop(each.name, None) for each in schema.inputs]
        if isinstance(arguments[-1], list):
            arguments += arguments.pop()
        # ONNX Runtime's quantized operators crash unless every input has its place.
        while arguments[-1] is None and not self.op_type.startswith("QLinear"):
            arguments.pop()
        model, inputs = single_node(
            self.op_type,
            *arguments,
            domain=self.key[0],
            opset=self.onnx_opset,
            outputs=self.outputs or len(schema.outputs),
            dynamic=dynamic,
        )
        model.graph.node[0].attribute.extend(helper.make_attribute(*x) for x in attributes.items())
        if self.op_type == "MultiHeadAttention" and len(model.graph.output) == 4:
            # ONNX Runtime can't infer this type.
            model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
        return model, inputs

    def check(self, run, dynamic=False):
        model, inputs = self.model(dynamic)
        ours, theirs = run(model, inputs), run_onnxruntime(model, inputs)
        if self.slack:
            assert [x.dtype for x in ours] == [x.dtype for x in theirs]
            ours, theirs = ([x.astype(float) for x in side] for side in (ours, theirs))
        assert_same_outputs(ours, theirs, atol=self.slack or 1e-5)

    def __str__(self):
        tensors = np.ndarray | np.generic | Constant
        parts = [k if isinstance(v, tensors) else f"{k}={v}" for k, v in self.given.items()]
        return f"{self.op_type}({','.join(parts[-3:])})"[:90].replace(" ", "")


def case(op_type, outputs=None, slack=0, onnx_opset=21, **given):
    given = {name: value for name, value in given.items() if value is not None}
    return Case(op_type, given, outputs, slack, onnx_opset)


def slow(cases):
    return [pytest.param(each, marks=pytest.mark.slow) for each in cases]
