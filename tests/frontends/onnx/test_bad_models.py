"""A model that can't be imported gets an error that names the cause."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import helper

import variform
from tests.support.onnx_models import make_model, parse_model, run_compiled, run_module
from variform.frontends.onnx import import_onnx
from variform.ir.verifier import verify

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def adding():
    return parse_model("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }", w=X)


def refuses(source, pattern, **options):
    with pytest.raises(variform.CompileError, match=pattern):
        import_onnx(source, **options)


@pytest.mark.parametrize(
    ("contents", "pattern"),
    [
        (b"", "is empty"),
        (adding().SerializeToString()[:-30], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04", "zip archive"),
        (onnx.ModelProto(ir_version=9).SerializeToString(), "no graph outputs"),
    ],
)
def test_files_that_are_not_models(tmp_path, contents, pattern):
    (tmp_path / "m.onnx").write_bytes(contents)
    refuses(tmp_path / "m.onnx", f"m.onnx: .*{pattern}")


def test_a_missing_file_and_a_folder(tmp_path):
    refuses(tmp_path / "absent.onnx", "absent.onnx: can't be read: No such file")
    refuses(tmp_path, "can't be read")
    refuses(adding().SerializeToString(), "a path or a ModelProto, not bytes")


@pytest.mark.parametrize(
    ("nodes", "pattern"),
    [
        ("a = Relu(y) y = Add(x, a)", "cycle through"),
        ("[last] y = Add(x, nowhere)", "node 'last' reads 'nowhere', which nothing defines"),
        ("a = Relu(x)", "nothing defines output 'y'"),
        ("y = Relu(x) y = Neg(x)", "two nodes give 'y'"),
        ("t = Transpose(x) [sum] y = Add(x, t)", r"'sum' \(Add, opset 21\).*\[2, 3\] and \[3, 2\]"),
        ("y = MatMul(x, x)", r"\[2, 3\] and \[2, 3\] don't fit"),
        ("s = Constant<value_ints=[4, -1]>() y = Reshape(x, s)", r"reshape \[2, 3\] to \[4, -1\]"),
        ("i = Cast<to=7>(x) y = Add(x, i)", "types float32 and int64 differ"),
        ("y = Not(x)", "can't have type float32"),
        ("y = Add(x)", "can't take 1 inputs"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range for rank 2"),
        ("y = Softmax<axis=1.0>(x)", "'axis' must be of type int"),
        ("y = Relu<slope=1>(x)", "has no attribute 'slope'"),
        ("y = com.microsoft.Gelu<exact=1>(x)", "'exact' is not supported"),
        ('y = Resize<mode="area">(x, , x)', "mode 'area' is not one of nearest, linear, cubic"),
        ("y = Cast<to=8>(x)", "element type string is not supported"),
        ("s = Constant<value_ints=[9000000000]>() y = ConstantOfShape(s)", "above the limit"),
        ("i = Cast<to=7>(x) y = Unsqueeze(x, i)", "axes must be constant.*input 'x'"),
    ],
)
def test_faulty_graphs(nodes, pattern):
    refuses(parse_model(f"g (float[2, 3] x) => (y) {{ {nodes} }}"), pattern)


def test_all_unsupported_nodes_are_listed_at_once():
    text = """g (float[2] x, bool c) => (y) {
        [first] a = Mystery(x)
        y = If(c) <then_branch = t () => (b) { [inner] b = com.microsoft.Enigma(a) },
                   else_branch = e () => (d) { d = Relu(a) }>
    }"""
    first, inner = r"'first' \(Mystery, opset 21\)", r"'inner' \(com.microsoft.Enigma, opset 1\)"
    refuses(parse_model(text), f"2 nodes are not supported:\n.*{first}\n.*{inner}")


def test_an_opset_where_an_operator_may_mean_something_else():
    text = "g (float[2] x) => (y) { y = Add(x, x) }"
    refuses(parse_model(text, 999), r"\(Add, opset 999\) is not supported")


def test_limits_on_rank_and_nesting():
    axes = np.arange(40)
    refuses(parse_model("g (float x) => (y) { y = Unsqueeze(x, axes) }", axes=axes), "rank 40")
    model = make_model([helper.make_node("F", ["x"], ["y"], domain="local")], {"x": X}, ["y"])
    model.functions.append(helper.make_function("local", "F", ["x"], ["y"], model.graph.node, []))
    refuses(model, "nest over 32 deep")


def test_nodes_may_come_in_any_order():
    model = parse_model("g (float[2, 3] x) => (y) { y = Add(a, x) a = Neg(b) b = Abs(x) }")
    assert not run_module(import_onnx(model), {"x": X})[0].any()


@pytest.fixture
def with_external_data(tmp_path):
    """Saves a model in `tmp_path / "model"`, whose weights claim to lie at some location."""

    def save(location, **entries):
        model = adding()
        weights = model.graph.initializer[0]
        weights.ClearField("raw_data")
        weights.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **entries}.items():
            weights.external_data.add(key=key, value=str(value))
        (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "model/m.onnx"

    (tmp_path / "model").mkdir()
    (tmp_path / "model/w.bin").write_bytes(b"?" + X.tobytes())
    (tmp_path / "outside.bin").write_bytes(X.tobytes())
    return save


def test_external_data_at_any_offset(with_external_data):
    (result,) = run_compiled(with_external_data("w.bin", offset=1), {"x": X})
    np.testing.assert_array_equal(result, 2 * X)


def test_faulty_external_data(with_external_data):
    refuses(with_external_data("gone.bin"), "'w': external data file 'gone.bin' is missing")
    refuses(with_external_data("w.bin", offset=8), "'w.bin' is truncated")
    refuses(with_external_data("w.bin", length=4), "doesn't fit its shape")
    refuses(with_external_data("w.bin", offset="far"), "doesn't fit its shape")
    refuses(onnx.load(with_external_data("w.bin"), load_external_data=False), "by its path")


def test_external_data_stays_in_the_folder(with_external_data, tmp_path):
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    for location in ("../outside.bin", tmp_path / "outside.bin", "link.bin"):
        refuses(with_external_data(location), "outside the model's folder")


def test_the_links_of_a_hugging_face_cache(with_external_data, tmp_path):
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to(with_external_data("weights", offset=1))
    (snapshot / "weights").symlink_to(os.path.relpath(tmp_path / "model/w.bin", snapshot))
    (result,) = run_module(import_onnx(snapshot / "m.onnx"), {"x": X})
    np.testing.assert_array_equal(result, 2 * X)


def test_any_text_in_names_and_paths(tmp_path):
    name = '入力 "}\n%0 = @f()\\ {0} %s \0 🙂'
    nodes = [helper.make_node("Gather", [name, "i"], [name + "!"], name)]
    inputs = {name: X, "i": np.int64([1])}
    path = tmp_path / "模型 'x'.onnx"
    onnx.save(make_model(nodes, inputs, [name + "!"], shapes={name: [name, 3]}), path)
    model = variform.load(variform.compile(path, targets=["host"]))
    np.testing.assert_array_equal(model.run(inputs)[name + "!"], X[1:])
    with pytest.raises(variform.Error, match="入力"):
        model(X, np.int64([2]))


def test_a_mutated_model_is_refused_or_imported(tmp_path):
    text = """g (float[n, 2, 6, 6] x, int64[2] i) => (float[n, 2] y) {
        c = Conv<pads=[1, 1, 1, 1], strides=[1, 2]>(x, w)  p = MaxPool<kernel_shape=[2, 2]>(c)
        f = Flatten(p)  s = Softmax<axis=-1>(f)  t = Transpose<perm=[1, 0]>(s)
        a = Gather(t, i)  b = Constant<value_ints=[-1, 2]>()  y = Reshape(a, b)
    }"""
    original = parse_model(text, w=np.ones((2, 2, 1, 1), np.float32)).SerializeToString()
    rng, imported = random.Random(0), 0
    for _ in range(600):
        mutated = bytearray(original)
        for _ in range(rng.randint(1, 2)):
            mutated[rng.randrange(len(mutated))] ^= 1 << rng.randrange(8)
        (tmp_path / "m.onnx").write_bytes(mutated)
        try:
            module = import_onnx(tmp_path / "m.onnx")
        except variform.CompileError:
            continue
        verify(module)
        imported += 1
    assert imported > 20
