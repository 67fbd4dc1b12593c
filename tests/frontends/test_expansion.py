"""Small files that multiply as they are expanded get an error, and modest ones their answer."""

import numpy as np
import onnx.parser
import pytest

import variform
from tests.support.mlir import compiled, opt
from variform.frontends.onnx import expansion
from variform.transforms import inline
from variform.transforms.schedule import interpreter

OPSETS = 'opset_import: ["" : 21, "local" : 1]'
TWICE = "a = local.NEXT(x) y = local.NEXT(a)"
BRANCHES = """s = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(s)
    y = If(c) <then_branch = t () => (p) { p = local.NEXT(x) },
               else_branch = e () => (q) { q = local.NEXT(x) }>"""
# Each pass changes the state's size, so that the body is imported again.
LOOPS = """n = Constant<value_int = 2>() start = Constant<value_floats = [1.0]>()
    y = Loop(n, "", start) <body = b (int64 i, bool c, float[?] u) => (d, v) {
        d = Identity(c) w = local.NEXT(x) v = Concat<axis = 0>(u, w) }>"""


def chain(body, length):
    bodies = [body.replace("NEXT", f"f{n + 1}") for n in range(length)] + ["y = Add(x, x)"]
    text = f"<ir_version: 10, {OPSETS}> g (float[1] x) => (y) {{ y = local.f0(x) }}"
    for number, each in enumerate(bodies):
        text += f'\n<domain: "local", {OPSETS}> f{number} (x) => (y) {{ {each} }}'
    return onnx.parser.parse_model(text)


def test_a_few_doublings_are_right():
    assert variform.load(variform.compile(chain(TWICE, 3), targets="host"))([1]).tolist() == [256]
    assert compiled(calls(3))(np.float32(1)) == 256


@pytest.mark.parametrize("body", [TWICE, BRANCHES], ids=["calls", "branches"])
def test_onnx_functions(body):
    with pytest.raises(variform.CompileError, match="adds over 100,000 nodes"):
        variform.compile(chain(body, 30))


def test_onnx_loops_that_are_imported_again(monkeypatch):
    monkeypatch.setattr(expansion, "MOST_ADDED_NODES", 300)
    with pytest.raises(variform.CompileError, match="adds over 300 nodes"):
        variform.compile(chain(LOOPS, 14))


def test_the_nodes_in_the_file_are_free(monkeypatch):
    monkeypatch.setattr(expansion, "MOST_ADDED_NODES", 0)
    model = chain("y = local.NEXT(x)", 20)
    assert variform.load(variform.compile(model, targets="host"))([1]).tolist() == [2]


def calls(length):
    text = ""
    for n in range(length + 1):
        call = f"func.call @f{n + 1}(%s) : (f32) -> f32"
        body = f"%a = {call.replace('%s', '%x')} %y = {call.replace('%s', '%a')}"
        body = body if n < length else "%y = arith.addf %x, %x : f32"
        text += f"func.func {'private' * bool(n)} @f{n}(%x: f32) -> f32 {{"
        text += f" {body} return %y : f32 }}\n"
    return text


def includes(length):
    names = ["__transform_main", *(f"s{n}" for n in range(length))]
    text = "module attributes {transform.with_named_sequence} {"
    for name, following in zip(names, [*names[1:], None], strict=True):
        call = (
            f"transform.include @{following} failures(propagate) (%r) : (!transform.any_op) -> ()"
        )
        text += f"transform.named_sequence @{name}(%r: !transform.any_op {{transform.readonly}}) {{"
        text += f" {call} {call} transform.yield }}\n" if following else "transform.yield }"
    return text + "}"


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_mlir_calls_and_includes(is_whole, monkeypatch, tmp_path):
    if not is_whole:
        monkeypatch.setattr(inline, "MOST_COPIED_OPS", 100)
        monkeypatch.setattr(interpreter, "MOST_INCLUDES", 100)
    (tmp_path / "calls.mlir").write_text(calls(30))
    (tmp_path / "includes.mlir").write_text(includes(30))
    for options in {}, {"compile_from": "import"}:
        with pytest.raises(variform.CompileError, match=r"calls.mlir:\d+.* expands too far"):
            variform.compile(tmp_path / "calls.mlir", **options)
    assert "expands too far" in opt(tmp_path / "calls.mlir", "--inline").errors
    with pytest.raises(variform.CompileError, match="expands too far"):
        variform.compile(chain(TWICE, 0), targets="host", schedule=tmp_path / "includes.mlir")
