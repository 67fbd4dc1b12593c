import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper

from tests.support.modules import (
    CPU_TARGET_NAMES,
    run_bare_python,
    sample_inputs,
    sample_model,
    sample_module,
)
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from variform import __version__
from variform.cli import main
from variform.cli.examples import EXAMPLES
from variform.compiler import PHASES
from variform.compiler.targets import host_target
from variform.runtime.cpu import device


@pytest.fixture
def variform(tmp_path, monkeypatch, capsys):
    """Runs a command line among the sample's files, and gives its output or its error."""
    monkeypatch.chdir(tmp_path)
    onnx.save(sample_model(), "model.onnx")
    sample_module(CPU_TARGET_NAMES).save("all.vfm")
    np.savez("inputs.npz", **sample_inputs())
    for name, array in sample_inputs().items():
        np.save(f"{name}.npy", array)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["variform", *line.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        assert bool(exit.value.code) == fails, exit.value.code
        return capsys.readouterr().out + (exit.value.code or "")

    return run


def keys(report, prefix=""):
    """Every key of a JSON value, with the keys above it."""
    if isinstance(report, list):
        return {key for item in report for key in keys(item, prefix)}
    if isinstance(report, dict):
        return {
            k
            for key, item in report.items()
            for k in (prefix + key, *keys(item, f"{prefix}{key}."))
        }
    return set()


PORT = "name dtype shape"


@pytest.mark.parametrize(
    ("line", "promised"),
    [
        ("compile model.onnx --target host", {"": "output size seconds"}),
        ("run all.vfm -i inputs.npz", {"text.": "dtype shape values"}),
        ("devices", {"": "unavailable", "devices.": "name description queries"}),
        ("verify all.vfm --against model.onnx", {"runs.": "variant device ok details"}),
        (
            "inspect all.vfm",
            {
                "": "size weights_size format_version compiler_version",
                "entry_points.": "name",
                "entry_points.inputs.": PORT,
                "entry_points.outputs.": PORT,
                "variants.": "name family format size condition plain_kernels picked devices",
            },
        ),
        (
            "bench all.vfm --seconds 0 --profile",
            {
                "": "device hardware variant shapes calls median_seconds least_seconds "
                "peak_flops peak_bandwidths",
                "kernels.": "name sources dispatches seconds bytes operations compute_seconds "
                "memory_seconds",
            },
        ),
    ],
)
def test_json_keeps_its_keys(variform, line, promised):
    expected = {prefix + key for prefix, names in promised.items() for key in names.split()}
    assert expected <= keys(json.loads(variform(f"{line} --json")))


@pytest.mark.parametrize("inputs", ["--input inputs.npz", "--input ids=ids.npy -i image=image.npy"])
def test_compile_then_run(variform, inputs):
    variform("compile model.onnx --target host")
    assert "text: float32[2, 37, 40]" in variform(f"run model.vfm {inputs} --output out.npz")
    outputs = dict(np.load("out.npz"))
    assert list(outputs) == ["text", "map", "half"]
    assert_same_outputs(list(outputs.values()), run_onnxruntime(sample_model(), sample_inputs()))


@pytest.mark.parametrize("inputs", ["-i all.safetensors", "-i named.pb -i image=nameless.pb"])
def test_run_reads_other_formats_and_prints_json(variform, inputs):
    arrays = sample_inputs(1, 2)
    arrays["image"][0, 0, 0, 0] = 1e6
    safetensors.numpy.save_file(arrays, "all.safetensors")
    onnx.save_tensor(numpy_helper.from_array(arrays["ids"], "ids"), "named.pb")
    onnx.save_tensor(numpy_helper.from_array(arrays["image"]), "nameless.pb")
    report = json.loads(variform(f"run all.vfm {inputs} --json"))
    assert report["half"]["values"][0][0][0][0] == "inf"
    outputs = [np.array(row["values"], row["dtype"]) for row in report.values()]
    assert_same_outputs(outputs, run_onnxruntime(sample_model(), arrays))


@pytest.mark.parametrize("suffix", ["pb", "safetensors"])
def test_a_damaged_tensor_file(variform, tmp_path, suffix):
    (tmp_path / f"x.{suffix}").write_bytes(b"\xff" * 20)
    assert f"x.{suffix} is not a whole" in variform(f"run all.vfm -i x.{suffix}", fails=True)


def test_compile_and_verify_print_json(variform, tmp_path):
    report = json.loads(variform("compile model.onnx --target host --json"))
    assert report["size"] == (tmp_path / report["output"]).stat().st_size
    (run,) = json.loads(variform("verify model.vfm --against model.onnx --json"))["runs"]
    assert (run["variant"], run["ok"]) == (host_target().name, True)


def test_help_has_examples_that_use_real_options(variform):
    assert variform("--version") == f"variform {__version__}\n"
    helps = {command: variform(f"{command} --help") for command in EXAMPLES}
    for command, text in helps.items():
        assert "Examples:" in text and "\x1b" not in text
        for line in EXAMPLES[command].strip().splitlines():
            _, name, *words = line.split()
            listed = helps[name].partition("Examples:")[0].replace(",", " ").split()
            assert all(word in listed for word in words if word.startswith("-")), line


def with_slow_imports(*arguments, **environment):
    """A command's output, and then the set of the slow packages that it imported."""
    script = """import atexit, sys, variform.cli
slow = {"numpy", "rich", "onnx", "llvmlite", "variform.ir"}
atexit.register(lambda: print(slow & set(sys.modules)))
variform.cli.main()"""
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_completion_imports_nothing_slow():
    asking = {"_VARIFORM_COMPLETE": "complete_bash", "COMP_WORDS": "variform be", "COMP_CWORD": "1"}
    assert with_slow_imports(**asking) == "bench\nset()\n"


@pytest.mark.parametrize("line", ["--help", "run --help", "opt --help", "--version"])
def test_help_imports_nothing_slow(line):
    assert with_slow_imports(*line.split()).endswith("\nset()\n")


def test_what_needs_more_than_numpy_says_so(tmp_path):
    for script in "import variform.__main__", "import variform; variform.compile":
        assert "install Variform with its dependencies" in run_bare_python(script, tmp_path).stderr


def test_stopping_at_a_phase_and_dumping_each(variform, tmp_path):
    text = variform(
        "compile model.onnx --target host --compile-to hal --shape ids=5x7 --dump-dir d"
    )
    assert "hal.command_buffer.dispatch<" in text and "flow.dims = [5, 7]" in text
    names = sorted(path.stem for path in (tmp_path / "d").glob("*.mlir"))
    assert [name.split("-")[1] for name in names] == list(PHASES[:4])


@pytest.mark.skipif(host_target().architecture != "x86_64", reason="pretends to lack x86 features")
def test_inspect_explains_the_choice(variform, monkeypatch):
    features = {name: "512" not in name for name in device.cpu_features()}
    monkeypatch.setattr(device, "cpu_features", lambda: features)
    report = json.loads(variform("inspect all.vfm --json"))
    assert [(row["name"], row["picked"], row["devices"]["cpu"]) for row in report["variants"]] == [
        ("x86-64-v4", False, "needs avx512f, avx512bw, avx512cd, avx512dq, avx512vl"),
        ("x86-64-v3", True, "picked"),
        ("x86-64-v2", False, "can run"),
        ("aarch64", False, "needs a device that runs flat-aarch64 code"),
    ]
    assert report["variants"][3]["condition"] == ["neon"]
    text = variform("inspect all.vfm")
    assert "\n*  x86-64-v3 " in text and "ids: int64[batch, length]" in text


def test_inspect_names_the_kernels_that_got_the_plain_schedule(variform):
    assert "scalar" not in variform("inspect all.vfm")
    Path("sums.mlir").write_text("""
        func.func @main(%x: tensor<50xf32>) -> tensor<50xf32> {
          %empty = tensor.empty() : tensor<50xf32>
          %sums = linalg.generic
              {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
              outs(%empty : tensor<50xf32>) {
          ^bb0(%out: f32):
            %start = arith.constant 0 : index
            %step = arith.constant 1 : index
            %zero = arith.constant 0.0 : f32
            %stop = linalg.index 0 : index
            %sum = scf.for %i = %start to %stop step %step iter_args(%so_far = %zero) -> f32 {
              %term = tensor.extract %x[%i] : tensor<50xf32>
              %next = arith.addf %so_far, %term : f32
              scf.yield %next : f32
            }
            linalg.yield %sum : f32
          } -> tensor<50xf32>
          return %sums : tensor<50xf32>
        }
    """)
    variform("compile sums.mlir -o sums.vfm --target host")
    (row,) = json.loads(variform("inspect sums.vfm --json"))["variants"]
    assert row["plain_kernels"] and row["plain_kernels"][0] in variform("inspect sums.vfm")


def test_devices(variform):
    cpu = json.loads(variform("devices --json"))["devices"][0]
    assert cpu["name"] == "cpu"
    assert all(cpu["queries"]["hal.cpu"][name] is True for name in host_target().features)
    assert host_target().features[0] in variform("devices")


def test_verify_takes_an_output_that_is_listed_twice(variform):
    onnx.save(parse_model("g (float[2] x) => (y, y) { y = Neg(x) }"), "twice.onnx")
    variform("compile twice.onnx --target host")
    assert ": ok" in variform("verify twice.vfm --against twice.onnx")


def test_verify_passes_the_right_model_and_fails_another(variform):
    text = variform("verify all.vfm --against model.onnx")
    assert f"{host_target().name} on cpu: ok" in text and "skipped, needs a device" in text
    other = sample_model()
    weights = other.graph.initializer[-1]
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.001, weights.name))
    onnx.save(other, "other.onnx")
    text = variform("verify all.vfm --against other.onnx --input inputs.npz", fails=True)
    assert "MISMATCH, map has a relative error of 1.0e-03" in text


def test_verify_holds_random_numbers_still(variform):
    onnx.save(parse_model("g (float[n] x) => (y) { y = RandomNormalLike(x) }"), "noise.onnx")
    variform("compile noise.onnx --target host -o noise.vfm")
    assert ": ok" in variform("verify noise.vfm --against noise.onnx")


@pytest.mark.parametrize(("rounded", "passes"), [("x", True), ("w", False)])
def test_verify_allows_more_where_a_model_rounds_what_it_computed(variform, rounded, passes):
    body = f"c, s, z = DynamicQuantizeLinear({rounded})  r = DequantizeLinear(c, s, z)"
    text = f"g (float[8] x) => (y) {{ {body}  y = Sum(r, x, w) }}"
    for name, weight in ("m", 1), ("near", 1.01):
        onnx.save(parse_model(text, w=np.arange(8, dtype=np.float32) * weight), f"{name}.onnx")
    variform("compile m.onnx --target host")
    assert (": ok" in variform("verify m.vfm --against near.onnx", fails=not passes)) == passes


def test_verify_takes_narrow_types(variform):
    text = "g (float[n] x) => (y, z) { y = Cast<to = 17>(x) z = Cast<to = 22>(x) }"
    onnx.save(parse_model(text), "narrow.onnx")
    variform("compile narrow.onnx --target host")
    assert ": ok" in variform("verify narrow.vfm --against narrow.onnx --shape x=40")


def test_a_path_may_hold_an_equals_sign(variform):
    Path("inputs.npz").rename("batch=2.npz")
    assert "text: float32[2, 37, 40]" in variform("run all.vfm -i batch=2.npz")


def test_bench_with_a_profile(variform):
    report = json.loads(variform("bench all.vfm --seconds 0 --profile --shape ids=3x5 --json"))
    assert report["shapes"] == {"ids": [3, 5], "image": [3, 3, 9, 9]}
    assert 0 < report["least_seconds"] <= report["median_seconds"]
    assert any("Conv" in row["sources"][0] and row["seconds"] > 0 for row in report["kernels"])
    assert "GB/s" in variform("bench all.vfm --seconds 0 --profile")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile model.onnx --shape ids=2,3", "--shape takes NAME=SIZES"),
        ("compile model.onnx --compile-to link", "unknown phase 'link'"),
        ("compile model.onnx -o nowhere/x.vfm", "the folder nowhere doesn't exist"),
        ("compile model.onnx -o model.onnx", "is the model itself"),
        ("run model.onnx", "model.onnx is not a Variform module"),
        ("run all.vfm --input ids=ids.npy", "input 'image' is missing"),
        ("run all.vfm --input ids=absent.npy", "absent.npy: can't read the file"),
        ("run all.vfm --input ids=model.onnx", "is not a whole .npy or .npz file"),
        ("run all.vfm --input ids.npy", "say which input ids.npy is"),
        ("run all.vfm --input inputs.npz -o out.npy", "they need a .npz file"),
        ("run all.vfm --input inputs.npz -o all.vfm", "is the model itself"),
        ("bench all.vfm --report nowhere/x.html", "the folder nowhere doesn't exist"),
        ("run all.vfm --entry other", "no entry point 'other'; there are main"),
        ("bench all.vfm --shape mask=1x2", "there is no input 'mask'"),
        ("bench all.vfm --threads 0", "threads must be a whole number"),
    ],
)
def test_mistakes_get_a_message(variform, line, message):
    assert message in variform(line, fails=True)


def test_an_error_ends_the_process_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "variform", "inspect", "absent.vfm"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: absent.vfm: can't read the file: No such file or directory\n"


@pytest.mark.parametrize(("precision", "noise"), [("int8", 0.013), ("int4", 0.08)])
def test_compile_measures_a_precision_and_verify_expects_it(variform, precision, noise):
    weights, x = np.random.default_rng(0).standard_normal((2, 96, 96), np.float32)
    onnx.save(parse_model("g (float[n, 96] x) => (y) { y = MatMul(x, w) }", w=weights), "m.onnx")
    np.save("x.npy", x)
    command = f"compile m.onnx --target host --precision {precision}"
    report = variform(f"{command} -i x.npy --json")
    assert json.loads(report)["errors"] == {"y": pytest.approx(noise, rel=0.3)}
    assert ": ok" in variform("verify m.vfm --against m.onnx")
    variform(command)
    assert ": ok" in variform("verify m.vfm --against m.onnx --tolerance 1e-3")
