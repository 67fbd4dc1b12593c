"""Products of dequantized bytes, which are computed in integers where that is exact."""

import numpy as np
import pytest
from onnx import helper

from tests.support.onnx_models import assert_matches_onnxruntime, make_model, run_reference
from variform.dialects import arith
from variform.frontends.onnx import import_onnx


def product_of(op_type, shapes, axes, dtypes=("uint8", "int8"), **attributes):
    """A model whose operands are dequantized, each whole or along an axis; and its inputs."""
    rng, arrays, nodes = np.random.default_rng(0), {}, []
    for name, shape, axis, dtype in zip("ab", shapes, axes, dtypes, strict=True):
        grid = () if axis is None else shape[axis]
        arrays[name] = rng.integers(0, 256, shape).astype(dtype)
        arrays[f"{name}_scale"] = rng.uniform(0.001, 0.01, grid).astype(np.float32)
        arrays[f"{name}_zero"] = rng.integers(0, 256, grid).astype(dtype)
        given = [name, f"{name}_scale", f"{name}_zero"]
        nodes.append(helper.make_node("DequantizeLinear", given, [name.upper()], axis=axis))
    nodes.append(helper.make_node(op_type, ["A", "B"], ["y"], **attributes))
    inputs = {"a": arrays.pop("a")}
    return make_model(nodes, inputs, ["y"], arrays), inputs


def multiplies_integers(model):
    products = import_onnx(model).find_all(arith.MulIOp)
    return any(op.parent.reduction_loops for op in products)


@pytest.mark.usefixtures("checking_mode")
@pytest.mark.parametrize("dtypes", [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize(
    ("op_type", "shapes", "axis", "attributes"),
    [
        ("MatMul", [(2, 5, 33), (33, 19)], 1, {}),
        ("Gemm", [(5, 8), (19, 8)], 0, {"transB": 1, "alpha": 0.5}),
        ("Conv", [(2, 3, 9, 8), (17, 3, 3, 3)], 0, {"pads": [1] * 4, "strides": [2, 1]}),
        ("Conv", [(1, 6, 19), (6, 1, 3)], None, {"pads": [2, 0], "group": 6}),
    ],
)
def test_scales_come_out_of_the_sum(op_type, shapes, axis, attributes, dtypes):
    model, inputs = product_of(op_type, shapes, (None, axis), dtypes, **attributes)
    assert multiplies_integers(model)
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(
    ("op_type", "shapes", "axes", "attributes"),
    [
        ("MatMul", [(4, 4), (4, 4)], (None, 0), {}),
        ("MatMul", [(4, 4), (4, 4)], (1, None), {}),
        ("MatMul", [(1, 33_026), (33_026, 1)], (None, None), {}),
        ("Gemm", [(4, 4), (4, 4)], (None, 1), {"transB": 1}),
        ("Gemm", [(4, 4), (4, 4)], (None, 1), {"transA": 1}),
        ("Conv", [(1, 3, 5), (3, 3, 3)], (None, 1), {}),
    ],
)
def test_other_products_stay_in_floats(op_type, shapes, axes, attributes):
    model, inputs = product_of(op_type, shapes, axes, **attributes)
    assert not multiplies_integers(model)
    assert_matches_onnxruntime(model, inputs, run_reference)
