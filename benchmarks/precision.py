"""`--precision`, against what a peer's users would do to get the same."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import variform
from benchmarks import contenders, quantizing
from benchmarks.cases import relative_error
from benchmarks.models import model_path
from benchmarks.timing import interleave, median_ratio


def _peer(model, precision, threads, scratch):
    """OpenVINO at its defaults, or ONNX Runtime on its own quantizer's file."""
    if precision == "bf16":
        return contenders.load_openvino(model_path(model), threads, in_f32=False)
    if f"{model}-qdq" in quantizing.MODELS:
        return contenders.load_onnxruntime(model_path(f"{model}-qdq"), threads)
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if precision == "int8":
        quantization.quantize_dynamic(model_path(model), scratch, per_channel=True)
    else:
        options = {"block_size": 32, "is_symmetric": True, "accuracy_level": 4}
        (quantizer := MatMulNBitsQuantizer(str(model_path(model)), **options)).process()
        quantizer.model.save_model_to_file(str(scratch))
    return contenders.load_onnxruntime(scratch, threads)


def race(case, precision, threads, rounds):
    """Errors are the first output's, against our f32 build."""
    with tempfile.TemporaryDirectory() as folder:
        runners, sizes = {}, {}
        for name in precision, "f32":
            path = Path(folder, f"{name}.vfm")
            variform.compile(model_path(case.model), targets="host", precision=name).save(path)
            runners[name], sizes[name] = (
                contenders.load_variform(path, threads),
                path.stat().st_size,
            )
        runners["peer"] = _peer(case.model, precision, threads, Path(folder, "peer.onnx"))
        calls = {name: partial(run, case.inputs()) for name, run in runners.items()}
        outputs = {name: call()[:1] for name, call in calls.items()}
        times = interleave(calls, rounds)
    return {
        "case": case.name,
        "ms": 1e3 * statistics.median(times[precision]),
        "/ f32": median_ratio(times[precision], times["f32"]),
        "/ peer": median_ratio(times[precision], times["peer"]),
        "error": relative_error(outputs[precision], outputs["f32"]),
        "peer's error": relative_error(outputs["peer"], outputs["f32"]),
        "size / f32": sizes[precision] / sizes["f32"],
    }
