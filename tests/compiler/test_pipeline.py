import io
import os
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest

import variform
from tests.support.hal import CONTEXT
from tests.support.modules import sample_inputs, sample_model
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler import PHASES, Options, compile_ir, compile_to
from variform.compiler.targets import Target, host_target, resolve_targets
from variform.ir.parser import parse_module
from variform.ir.printer import print_op
from variform.ir.verifier import verify

LOOP = """
g (float[t, 8] x, float[8] start, bool flip) => (float[8] last, float[t, 8] rows) {
    last, stacked = Scan<num_scan_inputs = 1, body = step (float[8] s, float[8] r) => (n, o) {
        sum = Add(s, r)
        n = Tanh(sum)
        o = Neg(n)
    }>(start, x)
    rows = If<then_branch = yes () => (a) { a = Abs(stacked) },
              else_branch = no () => (b) { b = Identity(stacked) }>(flip)
}"""


def module_bytes(module):
    module.write(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("model", [sample_model(), parse_model(LOOP)], ids=["sample", "loop"])
def test_the_ir_after_each_phase_verifies_and_reads_back_the_same(model, phase):
    root, resources = compile_to(model, phase, None, Options("x86-64-v3,aarch64")), {}
    verify(root)
    for form in {"locations": True}, {"generic": True}:
        text = print_op(root, resources=resources, **form)
        assert print_op(parse_module(text, CONTEXT, resources=resources), **form) == text


@pytest.mark.parametrize("phase", PHASES)
def test_printed_ir_is_all_that_the_later_phases_need(phase):
    root, resources = compile_to(sample_model(), phase, None, Options("host")), {}
    root = parse_module(print_op(root, resources=resources), CONTEXT, resources=resources)
    outputs = variform.load(compile_ir(root, "host", after=phase)).run(sample_inputs())
    assert_same_outputs(list(outputs.values()), run_onnxruntime(sample_model(), sample_inputs()))


def test_a_script_without_a_main_guard_gets_the_same_bytes_from_many_workers(tmp_path):
    onnx.save(sample_model(), tmp_path / "model.onnx")
    (tmp_path / "script.py").write_text(
        "import variform.compiler.kernels\n"
        "variform.compiler.kernels._JOBS_PER_WORKER = 1\n"
        "print('started')\n"
        "module = variform.compile('model.onnx', targets='x86-64-v3,x86-64-v2', cache=False)\n"
        "module.save('model.vfm')\n"
    )
    environment = {**os.environ, "VARIFORM_THREADS": "2", "PYTHONHASHSEED": "7"}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("started\n", "")
    here = variform.compile(tmp_path / "model.onnx", targets=["x86-64-v2", "x86-64-v3"])
    assert (tmp_path / "model.vfm").read_bytes() == module_bytes(here)


def test_shapes_fix_dimensions_and_progress_names_each_phase():
    phases = []
    module = variform.compile(
        parse_model("g (float[n, m] x) => (float[n, m] y) { y = Neg(x) }"),
        targets="host",
        shapes={"x": (2, 3)},
        progress=lambda phase, done, total: phases.append(phase),
    )
    assert variform.load(module).outputs[0].shape == (2, 3)
    assert list(dict.fromkeys(phases)) == [*PHASES, "serialize"]


def test_target_names():
    def names(choice):
        return [target.name for target in resolve_targets(choice)]

    assert names(None)[:4] == ["x86-64-v4", "x86-64-v3", "x86-64-v2", "aarch64"]
    assert names(["aarch64, x86-64-v2", "x86-64-v4"]) == ["x86-64-v4", "x86-64-v2", "aarch64"]
    assert names(["host", host_target().name]) == [host_target().name]
    with pytest.raises(variform.CompileError, match="unknown target 'avx2'; choose from host, x86"):
        variform.compile("never read.onnx", targets="avx2")
    with pytest.raises(variform.CompileError, match="a target is a name such as 'host', not 3"):
        names([3])


class Unbuildable(CpuVariant):
    name = "unbuildable"

    def compile_kernel(self, *arguments):
        raise variform.CompileError("no such instruction")


def test_only_an_optional_target_may_be_left_out():
    model = parse_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    target = Target("odd", [Unbuildable(host_target())], optional=True)
    message = "node 'y'.*can't compile the kernel .* for unbuildable: no such instruction"
    with pytest.warns(UserWarning, match=f"leaving out the target odd: .*{message}"):
        assert (
            variform.load(variform.compile(model, targets=[target, "host"])).variant
            == host_target().name
        )
    with pytest.raises(variform.CompileError, match=message):
        variform.compile(model, targets=[target._replace(optional=False), "host"])


def test_losing_a_faster_variant_is_reported_and_losing_a_plainer_one_is_not():
    model = parse_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    variants = [Unbuildable(host_target()), CpuVariant(host_target())]
    with pytest.warns(UserWarning, match="leaving out a faster variant: .* no such instruction"):
        variform.compile(model, targets=[Target("odd", variants)])
    with warnings.catch_warnings(action="error"):
        variform.compile(model, targets=[Target("odd", variants[::-1])])


def test_a_constant_that_no_load_could_make_is_refused():
    model = parse_model(
        "g (float[1] x) => (y) { wide = Expand(one, shape) soft = Softmax(wide) y = Add(x, soft) }",
        one=np.ones((1, 1), np.float32),
        shape=np.int64([10**6, 10**6]),
    )
    with pytest.raises(variform.CompileError, match="node .* constant of 4,000,000,000,000 bytes"):
        variform.compile(model, targets="host")
