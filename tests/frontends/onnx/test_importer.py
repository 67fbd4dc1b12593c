"""Signatures, sizes and extensions."""

import numpy as np
import pytest
from onnx import helper

import variform
from tests.support.onnx_models import (
    make_model,
    parse_model,
    run_module,
    run_reference,
    single_node,
)
from variform.dialects import cf, flow, linalg, tensor
from variform.dialects.func import FuncOp
from variform.frontends.onnx import OperatorTable, import_onnx

HEADS = """g (float[batch, length, 8] x, float[batch, length] mask) => (y) {
    shape = Shape(x)  front = Slice(shape, zero, two)  target = Concat<axis=0>(front, tail)
    [heads] split = Reshape(x, target)  wide = Unsqueeze(mask, axes)  y = Mul(split, wide)
}"""


def heads():
    constants = {"zero": [0], "two": [2], "tail": [-1, 4], "axes": [2, 3]}
    return parse_model(HEADS, **constants)


def dims(attributes):
    return [[size.value for size in each.get(flow.DIMS).elements] for each in attributes]


def test_shape_arithmetic_needs_no_kernel_and_no_check():
    module = import_onnx(heads())
    (main,) = module.find_all(FuncOp)
    assert len(module.find_all(linalg.GenericOp)) == 1
    assert not module.find_all(cf.AssertOp) and not module.find_all(tensor.ExtractOp)
    assert dims(main.res_attrs) == [["batch", "length", 2, 4]]
    assert "'heads' (Reshape, opset 21)" in str(module.find_all(flow.ReshapeOp)[0].location)


def test_a_result_size_is_an_expression():
    text = "g (float[past] a, float[new] b) => (y) { y = Concat<axis=0>(a, b, b) }"
    (main,) = import_onnx(parse_model(text)).find_all(FuncOp)
    assert dims(main.res_attrs) == [["new * 2 + past"]]


@pytest.mark.parametrize("shapes", [{"x": (3, "length", 8)}, {"batch": 3}])
def test_fixing_a_dimension_fixes_it_in_every_input(shapes):
    (main,) = import_onnx(heads(), shapes).find_all(FuncOp)
    assert dims(main.arg_attrs) == [[3, "length", 8], [3, "length"]]


@pytest.mark.parametrize(
    ("shapes", "pattern"),
    [
        ({"z": (1,)}, "the inputs are 'x', 'mask'"),
        ({"x": (1, 2)}, "has rank 3, not 2"),
        ({"x": (1, 2, 9)}, "gives 9 for dimension 8"),
        ({"x": (1, 2, 8), "mask": (4, 2)}, "gives 4 for dimension 'batch', which is 1"),
    ],
)
def test_shapes_that_contradict_the_model(shapes, pattern):
    with pytest.raises(variform.CompileError, match=pattern):
        import_onnx(heads(), shapes)


def test_unknown_sizes_broadcast_or_are_refused():
    source = parse_model("g (float[a, b] x, float[c, d] y) => (z) { [sum] z = Add(x, y) }")
    model = variform.load(variform.compile(source, targets=["host"]))
    for shapes in [[(3, 19), (3, 19)], [(1, 19), (3, 1)], [(3, 1), (1, 1)], [(0, 2), (1, 2)]]:
        x, y = (np.random.default_rng(0).random(shape, np.float32) for shape in shapes)
        np.testing.assert_array_equal(model(x, y), x + y, strict=True)
    with pytest.raises(variform.InputError, match="'sum'.*don't broadcast"):
        model(np.ones((2, 3), np.float32), np.ones((2, 4), np.float32))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(float[?, ?] y) { y = GatherND(x, i) }", [[8, 9, 10, 11], [16, 17, 18, 19]]),
        ("(y) <float[?] g> { g = GatherND<batch_dims=1>(x, i) y = Identity(g) }", [2, 17]),
        (
            "(y) { s = ScatterND(x, i, rows) y = ReduceMin<keepdims=0>(s, last) }",
            [[0, 4, -1], [12, -1, 20]],
        ),
    ],
)
def test_a_dynamic_length_of_index_tuples_follows_from_ranks(text, expected):
    constants = {"rows": -np.ones((2, 4), np.float32), "last": [2]}
    source = parse_model("g (float[2, 3, 4] x, int64[2, k] i) => " + text, **constants)
    model = variform.load(variform.compile(source, targets=["host"]))
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    assert model(x, np.int64([[0, 2], [1, 1]])).tolist() == expected
    with pytest.raises(variform.InputError, match="ND.*the last size of indices must be 2"):
        model(x, np.int64([[0], [1]]))


def test_index_tuples_that_leave_a_rank_open():
    source = parse_model("g (float[2, 3] x, int64[n, k] i) => (y) { y = GatherND(x, i) }")
    with pytest.raises(variform.CompileError, match="decides the result's rank.*input 'i'"):
        import_onnx(source)


def test_a_long_chain_of_slices_keeps_its_size_short():
    nodes = " ".join(f"v{i + 1} = Slice(v{i}, start, end)" for i in range(30))
    source = parse_model(f"g (float[n] v0) => (v30) {{ {nodes} }}", start=[1], end=[-1])
    module = import_onnx(source)
    for size in (100, 59):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(run_module(module, {"v0": x})[0], x[30:-30])


def test_local_functions_take_attributes():
    call = helper.make_node("Leaky", ["x"], ["y"], domain="local", slope=0.5)
    body = helper.make_node("LeakyRelu", ["a"], ["b"])
    body.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="slope"))
    inputs = {"x": np.float32([-2, 2])}
    model = make_model([call], inputs, ["y"])
    model.functions.append(
        helper.make_function("local", "Leaky", ["a"], ["b"], [body], model.opset_import, ["slope"])
    )
    assert run_reference(model, inputs)[0].tolist() == [-1, 2]


def test_a_package_adds_an_operator():
    operators = OperatorTable()

    @operators.define("ScaledCube", domain="com.microsoft")
    def scaled_cube(node, x):
        return x * x * x * node.float("factor")

    model, inputs = single_node("ScaledCube", np.float32([2]), domain="com.microsoft", factor=0.5)
    assert run_module(import_onnx(model, operators=operators), inputs)[0].tolist() == [4]
    with pytest.raises(variform.CompileError, match="ScaledCube.*not supported"):
        import_onnx(model)
