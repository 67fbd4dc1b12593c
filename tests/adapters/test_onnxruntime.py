import numpy as np
import onnx
import onnxruntime
import pytest

import variform
from tests.support.modules import run_bare_python
from tests.support.onnx_models import assert_same_outputs, parse_model
from variform import compiler
from variform.compiler.cache import cache_folder
from variform.runtime.cpu import device

FEED = {"x": np.arange(6, dtype=np.float32).reshape(2, 3) - 2, "n": np.array([4, 5, 6, 7])}
METADATA = "producer_name graph_name domain description graph_description version"


def sample(scale=2.0):
    model = parse_model(
        """
        sample (float[batch, 3] x, int64[?] n)
            => (double[rows, ?] y, bool[?] flags, float16[?, 3] twice) {
            product = Mul(x, scale)
            y = Cast<to = 11>(product)
            flags = Cast<to = 9>(n)
            joined = Concat<axis = 0>(x, x)
            twice = Cast<to = 10>(joined)
        }
        """,
        scale=np.full(3, scale, np.float32),
    )
    model.producer_name, model.doc_string = "tests", "Ünïcode"
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    return model


def interface(session):
    metadata = session.get_modelmeta()
    return (
        [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()],
        [getattr(metadata, name) for name in [*METADATA.split(), "custom_metadata_map"]],
    )


@pytest.mark.parametrize("name", ["model.onnx", "model.vfm"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_it_answers_as_onnx_runtime_does(tmp_path, name, as_bytes):
    onnx.save(sample(), tmp_path / "model.onnx")
    variform.compile(sample(), targets="host").save(tmp_path / "model.vfm")
    theirs = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    ours = variform.InferenceSession(
        (tmp_path / name).read_bytes() if as_bytes else tmp_path / name
    )
    assert interface(ours) == interface(theirs)
    for names in (None, [], ["twice", "y"]):
        assert_same_outputs(ours.run(names, FEED), theirs.run(names, FEED))


@pytest.mark.parametrize("ort", [variform, onnxruntime])
def test_options_of_either_kind_set_the_threads(monkeypatch, ort):
    counts = []
    monkeypatch.setattr(device, "thread_count", lambda count: counts.append(count) or count)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {}), *variform.get_available_providers()]
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        session = variform.InferenceSession(sample().SerializeToString(), options, providers)
    assert counts == [3] and session.get_providers() == ["CPUExecutionProvider"]


def test_a_dimension_can_be_fixed():
    options = variform.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("absent", 1)
    session = variform.InferenceSession(sample().SerializeToString(), options)
    assert session.get_inputs()[0].shape == [2, 3]


def test_the_cache_follows_the_content(tmp_path, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path / "cache"))
    compiles, compile = [], compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda *a, **k: compiles.append(a) or compile(*a, **k))
    path = tmp_path / "model.onnx"
    onnx.save(sample(), path, save_as_external_data=True, location="data", size_threshold=0)

    def check(scale, count):
        (y,) = variform.InferenceSession(path).run(["y"], FEED)
        assert (y.tolist(), len(compiles)) == ((FEED["x"] * scale).tolist(), count)

    check(2, 1)
    check(2, 1)
    np.full(3, 5, np.float32).tofile(tmp_path / "data")
    check(5, 2)
    (entry,) = (cache_folder() / "modules").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    check(5, 3)
    onnx.save(sample(7), path)
    check(7, 4)
    monkeypatch.setenv("VARIFORM_CACHE", str(path))  # Nothing can be written below a file.
    check(7, 5)


def test_a_module_needs_only_numpy(tmp_path):
    variform.compile(sample(), targets="host").save(tmp_path / "model.vfm")
    script = """import variform as ort
print(ort.InferenceSession("model.vfm").run(["y"], {"x": [[1, 2, 3]], "n": [1]})[0])
ort.InferenceSession("model.onnx")"""
    result = run_bare_python(script, tmp_path)
    assert result.stdout == "[[2. 4. 6.]]\n"
    assert "CompileError: compiling needs the package" in result.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.onnx", "absent.onnx: can't be read"),
        ("absent.vfm", "absent.vfm: can't read the file"),
        (b"", "the model is empty"),
        (b"PK\x03\x04", "the module is damaged"),
        (3, "takes a path or bytes"),
    ],
)
def test_a_bad_model_gets_a_message(source, message):
    with pytest.raises(variform.Error, match=message):
        variform.InferenceSession(source)


def test_an_unknown_output():
    with pytest.raises(variform.InputError, match="no output 'z'; there are y, flags, twice"):
        variform.InferenceSession(sample().SerializeToString()).run(["z"], FEED)


def test_an_output_that_is_listed_twice_comes_twice():
    model = parse_model("g (float[2] x) => (y, z, y) { y = Neg(x)  z = Exp(x) }")
    feed = {"x": np.float32([1, 2])}
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert_same_outputs(
        variform.InferenceSession(model.SerializeToString()).run(None, feed), theirs
    )
