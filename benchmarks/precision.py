"""`--precision` against what a peer's users would do to get the same, and `--max-error`."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import variform
from benchmarks import contenders, optimizing, quantizing
from benchmarks.cases import relative_error
from benchmarks.models import model_path
from benchmarks.timing import interleave, median_ratio

_TUNING_SAMPLES = 8


def _quantized(source, precision):
    """ONNX Runtime's own quantizer's file, which is kept beside the model."""
    path = source.with_suffix(f".{precision}.onnx")
    if path.exists():
        return path
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        finished = Path(folder, path.name)
        if precision == "int8":
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantization.quantize_dynamic(source, finished, per_channel=True, extra_options=options)
        else:
            options = {"block_size": 32, "is_symmetric": True, "accuracy_level": 4}
            (quantizer := MatMulNBitsQuantizer(str(source), **options)).process()
            quantizer.model.save_model_to_file(str(finished))
        finished.replace(path)
    return path


def _peers(model, precision, threads):
    """OpenVINO at its defaults, or ONNX Runtime with and without its transformer optimizer."""
    if precision == "bf16":
        return [contenders.load_openvino(model_path(model), threads, in_f32=False)]
    if _is_calibrated(model):
        return [contenders.load_onnxruntime(model_path(f"{model}-qdq"), threads)]
    sources = [model_path(model)]
    sources += [optimizing.optimized_path(model)] if model in optimizing.TRANSFORMERS else []
    return [contenders.load_onnxruntime(_quantized(each, precision), threads) for each in sources]


def _is_calibrated(model):
    return f"{model}-qdq" in quantizing.MODELS


def _measure(case, builds, peers, threads, rounds):
    """By name: the times, the first output's error against our f32 build, and our files' sizes."""
    with tempfile.TemporaryDirectory() as folder:
        runners, sizes = dict(enumerate(peers)), {}
        for name, options in (builds | {"f32": {}}).items():
            path = Path(folder, f"{name}.vfm")
            variform.compile(model_path(case.model), targets="host", **options).save(path)
            runners[name] = contenders.load_variform(path, threads)
            sizes[name] = path.stat().st_size
        calls = {name: partial(run, case.inputs()) for name, run in runners.items()}
        outputs = {name: call()[:1] for name, call in calls.items()}
        errors = {name: relative_error(each, outputs["f32"]) for name, each in outputs.items()}
        return interleave(calls, rounds), errors, sizes


def race(case, precision, threads, rounds):
    """Where the peer is calibrated, we get the same samples. Its fastest form counts."""
    samples = quantizing.pictures() if _is_calibrated(case.model) else None
    peers = _peers(case.model, precision, threads)
    builds = {"ours": {"precision": precision, "samples": samples}}
    times, errors, sizes = _measure(case, builds, peers, threads, rounds)
    peer = min(range(len(peers)), key=lambda number: statistics.median(times[number]))
    return {
        "case": case.name,
        "ms": 1e3 * statistics.median(times["ours"]),
        "/ f32": median_ratio(times["ours"], times["f32"]),
        "/ peer": median_ratio(times["ours"], times[peer]),
        "error": errors["ours"],
        "peer's error": errors[peer],
        "size / f32": sizes["ours"] / sizes["f32"],
    }


def tune_within(case, max_error, budget, threads, db):
    """On samples like the case's inputs, which aren't among them."""
    seeds = range(1, 1 + _TUNING_SAMPLES)
    inputs = [case.make_inputs(np.random.default_rng(seed)) for seed in seeds]
    options = {"db": db, "budget": budget, "threads": threads}
    variform.tune(model_path(case.model), inputs=inputs, max_error=max_error, **options)


def race_tuned(case, db, threads, rounds):
    builds = {name: {"precision": name} for name in ("bf16", "int8")} | {"tuned": {"tuning": db}}
    times, errors, _ = _measure(case, builds, [], threads, rounds)
    ratios = {name: median_ratio(times[name], times["f32"]) for name in builds}
    return [{"case": case.name, "build": n, "/ f32": ratios[n], "error": errors[n]} for n in builds]
