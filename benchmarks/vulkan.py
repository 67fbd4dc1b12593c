"""Races Variform against IREE's Vulkan back end, on the same device."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import variform
from benchmarks import contenders
from benchmarks.cases import CASES, Case, relative_error
from benchmarks.models import CACHE, model_path
from benchmarks.race import WrongAnswer
from benchmarks.timing import interleave, median_ratio
from variform.runtime.devices import find_device

TOLERANCE = 1e-3
_SIDE = 1024
_PATIENCE_SECONDS = 30
MATMUL = Case(
    "matmul-1024",
    "matmul-1024",
    lambda rng: {name: rng.standard_normal((_SIDE, _SIDE), np.float32) for name in "ab"},
)
VULKAN_CASES = {MATMUL.name: MATMUL, **CASES}
DEFAULT_NAMES = [MATMUL.name, "minilm-1x128", "resnet50"]


def _source(case):
    if case is not MATMUL:
        return model_path(case.model)
    path, matrix = CACHE / f"{case.model}.onnx", f"float[{_SIDE}, {_SIDE}]"
    CACHE.mkdir(parents=True, exist_ok=True)
    text = f"""<ir_version: 10, opset_import: ["": 20]>
        product ({matrix} a, {matrix} b) => ({matrix} c) {{ c = MatMul(a, b) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def _with_fixed_sizes(path, inputs):
    """IREE is at its best when it knows every size. Ours stay dynamic."""
    label = "-".join("x".join(map(str, array.shape)) for array in list(inputs.values())[:1])
    fixed = path.with_suffix(f".{label}.onnx")
    if not fixed.exists():
        model = onnx.load(path)
        for value in model.graph.input:
            dimensions = value.type.tensor_type.shape.dim
            for dimension, size in zip(dimensions, inputs[value.name].shape, strict=True):
                dimension.dim_value = size
        onnx.save(model, fixed)
    return fixed


def load_iree(path, inputs, hardware, target):
    """A call on inputs that are already on the device, and its outputs."""
    import iree._runtime_libs
    import iree.runtime

    # It can't compile MiniLM with 64-bit token ids.
    flags = ["--iree-hal-target-device=vulkan", "--iree-input-demote-i64-to-i32"]
    flags += [f"--iree-vulkan-target={target}"] if target else []
    module = contenders.compile_iree(
        _with_fixed_sizes(path, inputs), f"iree-vulkan-{target or 'default'}", flags
    )
    graph = onnx.load(path).graph
    arrays = [inputs[value.name] for value in graph.input]
    driver = iree.runtime.get_driver("vulkan")
    found = next(d for d in driver.query_available_devices() if d["name"].startswith(hardware.name))
    # Its Python binding can't read results back from software devices.
    with tempfile.TemporaryDirectory() as folder:
        command = [
            Path(iree._runtime_libs.__file__).with_name("iree-run-module"),
            f"--module={module}",
        ]
        command += [f"--device=vulkan://{found['path']}", f"--function={graph.name}"]
        for number, array in enumerate(arrays):
            np.save(f"{folder}/in{number}.npy", array)
            command.append(f"--input=@{folder}/in{number}.npy")
        results = [f"{folder}/out{number}.npy" for number in range(len(graph.output))]
        command += [f"--output=@{result}" for result in results]
        subprocess.run(command, check=True, capture_output=True, timeout=_PATIENCE_SECONDS)
        outputs = [np.load(result) for result in results]

    config = iree.runtime.Config(device=driver.create_device(found))
    loaded = iree.runtime.load_vm_module(
        iree.runtime.VmModule.mmap(config.vm_instance, str(module)), config
    )
    resident = [iree.runtime.asdevicearray(config.device, array) for array in arrays]
    return partial(loaded[graph.name], *resident), outputs


def race(name, device, rounds, iree_target):
    case, hardware = VULKAN_CASES[name], find_device(device, None).device.hardware
    path, inputs = _source(case), case.inputs()
    expected = contenders.load_onnxruntime(path, 2)(inputs)
    model = variform.load(variform.compile(path, targets="vulkan"), device=device)
    error = relative_error(list(model.run(inputs).values()), expected)
    if error > TOLERANCE:
        raise WrongAnswer(f"{name}: error {error:.2g} is over {TOLERANCE:.2g}")
    calls = {"variform": partial(model.run, inputs)}
    try:
        call, outputs = load_iree(path, inputs, hardware, iree_target)
        if (theirs := relative_error(outputs, expected)) > TOLERANCE:
            raise WrongAnswer(f"its error is {theirs:.2g}")
        calls["iree"] = call
    except subprocess.TimeoutExpired:
        print(
            f"{name}: IREE is left out: one call takes over {_PATIENCE_SECONDS} s", file=sys.stderr
        )
    except Exception as failure:
        reason = getattr(failure, "stderr", b"").decode() or str(failure)
        print(f"{name}: IREE is left out: {reason[:300]}", file=sys.stderr)

    times = interleave(calls, rounds)
    kind = "" if hardware.is_gpu else " (software)"
    row = {"case": name, "device": hardware.name + kind, "variant": model.variant, "error": error}
    row |= {f"{who} ms": 1e3 * statistics.median(series) for who, series in times.items()}
    if "iree" in times:
        row["/ iree"] = median_ratio(times["variform"], times["iree"])
    return row
