"""A model's file is read however its user named and saved it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import variform
from tests.support.mlir import opt, parse
from tests.support.onnx_models import parse_model
from variform.cli.commands import app

X = np.float32([1, 2])
MODEL = parse_model("g (float[2] x) => (float[2] y) { y = Add(x, b) }", b=np.float32([1, 2]))
MODEL.doc_string = "café"
MLIR = """// café
func.func @main(%x: tensor<2xf32> {flow.name = "x"}) -> tensor<2xf32> {  // Doubles.
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
"""
TEXTS = {"mlir": MLIR} | {
    form: onnx.serialization.registry.get(form).serialize_proto(MODEL).decode()
    for form in ("onnxtxt", "json", "textproto")
}
pytestmark = pytest.mark.filterwarnings("error")


def assert_doubles(path):
    assert variform.load(variform.compile(path, targets="host"))(X).tolist() == [2, 4]


@pytest.mark.parametrize(
    "suffix",
    ["onnxtxt", "onnxtext", "json", "onnxjson", "textproto", "pbtxt", "pb", "ONNX", "JSON"],
)
def test_whatever_onnx_saves(suffix, tmp_path):
    onnx.save(MODEL, tmp_path / f"m.{suffix}")
    assert_doubles(tmp_path / f"m.{suffix}")


def test_a_text_model_with_external_data(tmp_path):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(model, tmp_path / "m.json", save_as_external_data=True, size_threshold=0)
    assert_doubles(tmp_path / "m.json")


@pytest.mark.parametrize("form", TEXTS)
def test_every_way_in_takes_any_case_and_line_ending(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = TEXTS[form] if form in ("json", "mlir") else f"# A comment.\n{TEXTS[form]}"
    path = tmp_path / f"P.{form.upper()}"
    for ending in "\r\n", "\r":
        path.write_text(text, encoding="utf-8-sig", newline=ending)
        assert_doubles(path)
    np.save("x.npy", X)
    for line in [
        f"compile {path.name} --target host -o P.VFM",
        f"verify P.VFM --against {path.name}",
        f"schedule {path.name}",
        "run P.VFM -i x.npy -o Y.NPY",
    ]:
        assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    assert np.load("Y.NPY").tolist() == [2, 4]
    for source in path, "P.VFM":
        assert variform.InferenceSession(source).run(None, {"x": X})[0].tolist() == [2, 4]


def test_a_carriage_return_ends_a_comment():
    module = parse("// One.\rfunc.func private @a() // Two.\rfunc.func private @b()")
    assert list(module.symbols()) == ["a", "b"]


def test_an_error_names_its_line_whatever_ends_the_lines(tmp_path):
    (tmp_path / "m.mlir").write_text(MLIR.replace("addf", "nope"), "utf-8", newline="\r")
    with pytest.raises(variform.CompileError, match="m.mlir:3:"):
        variform.compile(tmp_path / "m.mlir")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_other_encodings_get_one_message(encoding, tmp_path):
    message = "isn't text in UTF-8"
    for form, text in TEXTS.items():
        (path := tmp_path / f"m.{form}").write_text(f"{text} é", encoding=encoding)
        for read in variform.compile, variform.InferenceSession:
            with pytest.raises(variform.CompileError, match=f"m.{form}: {message}"):
                read(path)
    path = tmp_path / "m.mlir"
    for read in (
        lambda: variform.compile(MODEL, schedule=path),
        lambda: variform.compile(path, compile_from="import"),
        lambda: opt(path),
    ):
        with pytest.raises(variform.CompileError, match=f"m.mlir: {message}"):
            read()


def test_onnx_runtime_s_own_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 4
    onnxruntime.InferenceSession(MODEL.SerializeToString(), options)
    with pytest.raises(variform.CompileError, match="m.ort: is in ONNX Runtime's own .ort format"):
        variform.compile(tmp_path / "m.ort")
    with pytest.raises(variform.CompileError, match=".ort format"):
        variform.InferenceSession((tmp_path / "m.ort").read_bytes())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.onnx", TEXTS["onnxtxt"], "is text; .* .onnxtxt"),
        ("m.txt", TEXTS["json"], "is text; .* .json"),
        ("m.onnxtxt", "<html><body>", "HTML"),
        ("m.onnxtxt", TEXTS["onnxtxt"][:-9], "in onnxtxt form: .*line"),
        ("m.onnxtxt", "<ir_version: 99999999999999999999999>", "in onnxtxt form"),
        ("config.json", '{"hidden_size": 3}', "in json form: .*hidden_size"),
        ("m.json", "[" * 9999, "in json form"),
        ("m.pbtxt", "node { op: 1 }", "in textproto form: .*node"),
    ],
    ids=lambda text: text[:12],
)
def test_other_text_is_explained(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(variform.CompileError, match=message):
        variform.compile(tmp_path / name)
