import json
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import variform
import variform.onnxruntime as ort
from tests.support import vulkan
from tests.support.modules import run_bare_python
from tests.support.onnx_models import assert_same_outputs, parse_model
from tests.support.sessions import FEED, sample
from variform.onnxruntime.capi import onnxruntime_pybind11_state as errors
from variform.runtime.cpu import device

METADATA = "producer_name graph_name domain description graph_description version"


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


@pytest.mark.parametrize("package", [variform, onnxruntime])
def test_options_of_either_kind_set_the_threads(monkeypatch, package):
    counts = []
    monkeypatch.setattr(device, "thread_count", lambda count: counts.append(count) or count)
    options = package.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = package.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = package.ExecutionMode.ORT_SEQUENTIAL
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


def test_a_module_needs_only_numpy(tmp_path):
    variform.compile(sample(), targets="host").save(tmp_path / "model.vfm")
    onnx.save(sample(), tmp_path / "model.onnx")
    script = """import variform as ort
print(ort.InferenceSession("model.vfm").run(["y"], {"x": [[1, 2, 3]], "n": [1]})[0])
ort.InferenceSession("model.onnx")"""
    result = run_bare_python(script, tmp_path)
    assert result.stdout == "[[2. 4. 6.]]\n"
    assert "compiling needs the package" in result.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.onnx", "absent.onnx: can't be read"),
        ("absent.vfm", "absent.vfm: can't be read"),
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


@pytest.mark.parametrize(
    "act",
    [
        lambda package, model: package.InferenceSession("absent.onnx"),
        lambda package, model: package.InferenceSession(b"no model"),
        lambda package, model: package.InferenceSession(model).run(["z"], FEED),
        lambda package, model: package.InferenceSession(model).run(None, {"x": FEED["x"]}),
        lambda package, model: package.InferenceSession(model).run(None, FEED | {"z": FEED["n"]}),
        lambda package, model: package.InferenceSession(model).run(None, FEED | {"x": FEED["x"].T}),
    ],
)
def test_errors_have_onnx_runtimes_classes(act):
    with pytest.raises(Exception) as theirs:
        act(onnxruntime, sample().SerializeToString())
    with pytest.raises(getattr(errors, theirs.typename, theirs.type)) as ours:
        act(ort, sample().SerializeToString())
    assert isinstance(ours.value, variform.Error)


def test_a_setting_that_cannot_be_honoured_warns():
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    options.optimized_model_filepath = "optimized.onnx"
    with pytest.warns(UserWarning, match="optimized.onnx"):
        session = ort.InferenceSession(sample().SerializeToString(), options)
    assert session.run(["flags"], FEED)[0].all()


@pytest.mark.parametrize("package", [ort, onnxruntime])
def test_initializers_can_be_overridden_and_replaced(package, tmp_path):
    model = parse_model(
        "g (float[n] x, float[2] w) => (float[n] y) { p = Mul(x, w)  y = Add(p, b) }",
        w=np.float32([2, 3]),
        b=np.float32([10, 10]),
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    options = package.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 2)
    bias = package.OrtValue.ortvalue_from_numpy(np.float32([100, 200]))
    options.add_initializer("b", bias)
    session = package.InferenceSession(tmp_path / "m.onnx", options)
    args = session.get_inputs() + session.get_overridable_initializers()
    assert [(a.name, a.type, a.shape) for a in args] == [(n, "tensor(float)", [2]) for n in "xw"]
    x = np.float32([1, 2])
    assert session.run(None, {"x": x, "w": x})[0].tolist() == [101, 204]
    assert session.run(None, {"x": x, "w": -x})[0].tolist() == [99, 196]
    assert session.run(None, {"x": x})[0].tolist() == [102, 206]


def test_run_async_calls_back_from_another_thread():
    session, answers = ort.InferenceSession(sample().SerializeToString()), queue.Queue()

    def callback(outputs, user_data, error):
        answers.put((outputs, user_data, error, threading.current_thread()))

    session.run_async(["y"], FEED, callback, 7)
    (y,), user_data, error, thread = answers.get(timeout=60)
    assert (y.tolist(), user_data, error) == ((FEED["x"] * 2).tolist(), 7, "")
    assert thread is not threading.current_thread()
    session.run_async(["y"], {}, callback, None)
    assert "'x' is missing" in answers.get(timeout=60)[2]


@pytest.mark.parametrize("condition", ["Identity(c)", "Greater(b, low)"])
def test_terminate_stops_a_loop_that_is_under_way(condition):
    model = parse_model(
        f"""g (int64 n, float x) => (float y) {{
            y = Loop(n, yes, x) <body = b (int64 i, bool c, float a) => (bool d, float b) {{
                b = Cos(a)
                d = {condition}
            }}>
        }}""",
        yes=np.array(True),
        low=np.float32(-2),
    )
    session, options = ort.InferenceSession(model.SerializeToString()), ort.RunOptions()
    x = np.array(0, np.float32)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for trips in 2**31 - 1, 0:
        with pytest.raises(errors.Fail, match="terminate flag"):
            session.run(None, {"n": np.array(trips), "x": x}, options)
    options.terminate = False
    assert session.run(None, {"n": np.array(1), "x": x}, options)[0] == 1


def profiled_session(path, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "trace")
    return ort.InferenceSession(path, options)


def operators_by_call(trace):
    calls = [set()]
    for event in json.loads(Path(trace).read_text()):
        assert event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0
        if event["cat"] == "Node":
            calls[-1].update(event["args"]["op_name"].split("+"))
        elif event["name"] == "model_run":
            calls.append(set())
    return calls[:-1]


def test_outputs_that_nobody_asks_for_are_left_out_if_costly(tmp_path):
    model = parse_model(
        "g (float[4, 4] x) => (a, b, c) { a = Neg(x)  b = MatMul(x, x) c = Abs(x) }"
    )
    onnx.save(model, tmp_path / "m.onnx")
    session, x = profiled_session(tmp_path / "m.onnx", tmp_path), -np.eye(4, dtype=np.float32)
    exact = ort.RunOptions()
    exact.only_execute_path_to_fetches = True
    assert_same_outputs(session.run(["c", "a"], {"x": x}), [-x, -x])
    assert_same_outputs(session.run(["b"], {"x": x}), [-x])
    assert_same_outputs(session.run(["b"], {"x": x}, exact), [-x])
    # Without its file, a session goes on with the module that it has.
    (tmp_path / "m.onnx").write_bytes(sample().SerializeToString())
    assert_same_outputs(session.run(["a"], {"x": x}), [-x])
    everything = {"Neg", "MatMul", "Abs"}
    expected = [{"Neg", "Abs"}, everything, {"MatMul"}, everything]
    assert operators_by_call(session.end_profiling()) == expected
    assert session.end_profiling() == ""


def test_a_profile_that_is_never_ended_is_written_too(tmp_path):
    profiled_session(sample().SerializeToString(), tmp_path).run(None, FEED)
    (trace,) = tmp_path.glob("trace_*.json")
    assert "Mul" in operators_by_call(trace)[0]


def test_a_seed_makes_random_numbers_repeatable(monkeypatch):
    monkeypatch.setattr("variform.runtime.entropy._source", None)
    model = parse_model("g () => (y) { y = RandomUniform<shape = [4]>() }")
    session, draws = ort.InferenceSession(model.SerializeToString()), []
    for _ in range(2):
        ort.set_seed(1)
        draws.append([session.run(None, {})[0].tolist() for _ in range(2)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def test_vulkan_is_a_provider():
    number = vulkan.device_name("lavapipe").partition(":")[2] or "0"
    model = parse_model("g (float[2] x) => (y) { y = Neg(x) }")
    session = ort.InferenceSession(model.SerializeToString())
    session.set_providers(["VulkanExecutionProvider"], [{"device_id": number}])
    assert session.get_providers() == ["VulkanExecutionProvider", "CPUExecutionProvider"]
    assert session.get_provider_options()["VulkanExecutionProvider"] == {"device_id": number}
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [-1, -2]
    absent = [("VulkanExecutionProvider", {"device_id": 99})]
    with pytest.warns(UserWarning, match="no device 'vulkan:99'"):
        session.set_providers(absent)
    assert session.get_providers() == ["CPUExecutionProvider"]
    session.disable_fallback()
    with pytest.raises(variform.DeviceError):
        session.set_providers(absent)


def test_sequences_and_optionals_are_as_in_onnx_runtime():
    model = parse_model(
        """g (seq(float[n]) s, optional(float[2]) extra) => (seq(float[n]) y, bool has) {
            y = SequenceMap<body = b (float[n] x) => (float[n] z) { z = Neg(x) }>(s)
            has = OptionalHasElement(extra) }"""
    ).SerializeToString()
    ours, theirs = (each.InferenceSession(model) for each in (ort, onnxruntime))
    for listing in "get_inputs", "get_outputs":
        described = [
            [(each.name, each.type, each.shape) for each in getattr(session, listing)()]
            for session in (ours, theirs)
        ]
        assert described[0] == described[1]
    tensors = [np.float32([1, 2, 3]), np.float32([4])]
    for feed in {"s": tensors}, {"s": tensors[1:], "extra": np.float32([0, 0])}:
        np.testing.assert_equal(ours.run(None, feed), theirs.run(None, feed))
