"""Products of dequantized bytes, which are computed in integers where that is exact."""

import numpy as np
import pytest
from onnx import helper

from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    make_model,
    run_module,
    single_node,
)
from variform.dialects import arith
from variform.errors import CompileError
from variform.frontends.onnx import import_onnx
from variform.ir.verifier import verify
from variform.transforms.graph.quantization import LowerQuantization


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


def lowered(model):
    LowerQuantization().run(module := import_onnx(model))
    verify(module)
    return module


def run_lowered(model, inputs):
    return run_module(lowered(model), inputs)


def multiplies_integers(model):
    products = lowered(model).find_all(arith.MulIOp)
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
        ("MatMul", [(5, 6), (6, 3)], (0, 1), {}),
        ("MatMul", [(6,), (6, 3)], (None, 1), {}),
        ("Einsum", [(5, 6), (3, 6)], (None, 0), {"equation": "mk,nk->nm"}),
        ("Conv", [(1, 5, 4, 4), (3, 5, 1, 1)], (None, 0), {}),
        ("Conv", [(2, 4, 9), (6, 2, 3)], (None, 0), {"pads": [1, 2], "group": 2}),
        ("Conv", [(1, 6, 9), (6, 1, 3)], (None, 0), {"group": 6}),
    ],
)
def test_a_scale_may_vary_along_the_result(op_type, shapes, axes, attributes):
    model, inputs = product_of(op_type, shapes, axes, ("int8", "uint8"), **attributes)
    assert multiplies_integers(model)
    assert_matches_onnxruntime(model, inputs, run_lowered)


@pytest.mark.parametrize(
    ("op_type", "shapes", "axes", "attributes"),
    [
        ("MatMul", [(2, 4, 4), (2, 4, 4)], (None, None), {}),
        ("Conv", [(1, 6, 9), (6, 1, 3)], (1, 0), {"pads": [1, 1], "group": 6}),
        ("Conv", [(1, 4, 9), (6, 2, 3)], (None, 1), {"group": 2}),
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
    assert_matches_onnxruntime(model, inputs, run_lowered)


def test_a_zero_point_of_another_type_is_refused():
    arguments = np.int8([1]), np.float32(1), np.uint8(1)
    model, _ = single_node("DequantizeLinear", *arguments, domain="com.microsoft")
    with pytest.raises(CompileError, match="the zero point must be int8, not uint8"):
        import_onnx(model)
