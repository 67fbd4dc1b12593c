import json
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import variform
from tests.support.classical import ml_model, ml_node, ml_operator
from tests.support.modules import run_bare_python
from variform import onnx_backend
from variform.frontends.onnx import import_onnx

FEED = {"x": np.float32([[1, 0, 0.5], [0, 2, 1], [0, 0, 3]])}
NAMES = ["zèbre", "cat", "dog"]


def classifier(labels):
    """As skl2onnx writes one."""
    is_text, count = isinstance(labels[0], str), len(labels)
    own, mapped = ("strings", "strings") if is_text else ("ints", "int64s")
    weights = {"coefficients": np.eye(count, 3).ravel().tolist(), "intercepts": [0.0] * count}
    nodes = [
        ml_node("LinearClassifier", ["x"], ["y", "z"], **weights, **{f"classlabels_{own}": labels}),
        helper.make_node("Identity", ["y"], ["label"]),
        ml_node("ZipMap", ["z"], ["maps"], **{f"classlabels_{mapped}": labels}),
    ]
    model = ml_model(nodes, FEED, [])
    code = TensorProto.STRING if is_text else TensorProto.INT64
    maps = helper.make_map_type_proto(code, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.output.append(helper.make_tensor_value_info("label", code, ["n"]))
    model.graph.output.append(helper.make_value_info("maps", helper.make_sequence_type_proto(maps)))
    return model


def described(session):
    return [(each.name, each.type, each.shape) for each in session.get_outputs()]


def assert_same(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        if isinstance(other, list):
            # Their text shows the types, and the order of the keys.
            assert repr(own) == repr(other)
        else:
            assert (own.dtype, own.tolist()) == (other.dtype, other.tolist())


@pytest.mark.parametrize("labels", [NAMES, [7, -1, 3], [0, 1], ["b", "a"]])
def test_labels_and_maps(labels):
    model = classifier(labels).SerializeToString()
    theirs = onnxruntime.InferenceSession(model)
    # The second comes from the cache.
    for ours in (variform.InferenceSession(model), variform.InferenceSession(model)):
        assert described(ours) == described(theirs)
        for names in (None, ["maps"], ["label"]):
            assert_same(ours.run(names, FEED), theirs.run(names, FEED))
    many = {"x": np.tile(FEED["x"], (20, 1))}
    assert_same(ours.run(None, many), theirs.run(None, many))
    label, maps = ours.run(None, {"x": FEED["x"][:0]})
    assert (label.shape, maps) == ((0,), [])


def test_a_model_that_needs_a_form():
    model = classifier(NAMES)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    ours = variform.InferenceSession(model.SerializeToString())
    assert described(ours) == described(theirs)
    assert_same(ours.run(None, FEED), theirs.run(None, FEED))
    assert_same(onnx_backend.prepare(model).run(FEED), theirs.run(None, FEED))


def test_a_module_gives_numbers_and_lists_the_labels(tmp_path):
    variform.compile(classifier(NAMES), targets=["host"]).save(path := tmp_path / "m.vfm")
    positions, scores = variform.load(path)(FEED["x"])
    assert (positions.dtype, positions.tolist()) == (np.int64, [0, 1, 2])
    np.testing.assert_array_equal(scores, FEED["x"])
    with zipfile.ZipFile(path) as archive:
        labels = json.loads(archive.read("manifest.json"))["metadata"]["labels"]
    assert labels == {"label": {"strings": NAMES}, "maps": {"keys": NAMES}}
    program = f"""import numpy, variform
print(variform.InferenceSession({str(path)!r}).run(None, {{"x": numpy.float32([[0, 1, 0]])}})[0])"""
    assert run_bare_python(program, tmp_path).stdout.strip() == "['cat']"


def test_strings_move_and_are_looked_up():
    nodes = [
        ml_node("ArrayFeatureExtractor", ["names", "x"], ["row"]),
        helper.make_node("Reshape", ["row", "flat"], ["picked"]),
        ml_node("CategoryMapper", ["x"], ["mapped"], cats_int64s=[2, 0], cats_strings=["b", "cat"]),
        helper.make_node("Concat", ["picked", "mapped"], ["joined"], axis=0),
        helper.make_node("Cast", ["joined"], ["cast"], to=TensorProto.STRING),
        helper.make_node("Gather", ["cast", "one"], ["scalar"]),
        ml_node(
            "LabelEncoder", ["cast"], ["codes"], keys_strings=["b", "cat"], values_int64s=[4, 5]
        ),
        ml_node("OneHotEncoder", ["cast"], ["hot"], cats_strings=["dog", "cat"]),
    ]
    constants = {"names": np.array(NAMES, object), "flat": [-1], "one": 1}
    feed = {"x": np.int64([2, 1, 0, 2])}
    model = ml_model(nodes, feed, ["cast", "scalar", "codes", "hot"], constants).SerializeToString()
    ours, theirs = variform.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_strings_as_inputs_and_in_arithmetic_are_refused():
    model, _ = ml_operator("OneHotEncoder", np.array(NAMES, object), cats_strings=NAMES)
    with pytest.raises(variform.CompileError, match="input 'x0': element type string"):
        import_onnx(model)
    for name, kind in [("label", "strings"), ("maps", "maps")]:
        model = classifier(NAMES)
        model.graph.node.append(helper.make_node("Equal", [name, name], ["same"]))
        model.graph.output.append(onnx.ValueInfoProto(name="same"))
        with pytest.raises(variform.CompileError, match=f"Equal.*{kind} are not supported"):
            import_onnx(model)
