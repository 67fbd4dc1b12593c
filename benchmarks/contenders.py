"""Each runtime as a function from named inputs to a list of outputs.

Runtimes are imported late, so that a process that measures one pays for no other.
"""

import sys
from pathlib import Path

_IREE_TARGET = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
_IREE_TILED = [
    "--iree-opt-level=O2",
    "--iree-opt-data-tiling",
    "--iree-llvmcpu-stack-allocation-limit=1048576",
]
IREE_FLAGS = {
    "iree-default": [],
    "iree-O3": ["--iree-opt-level=O3"],
    "iree-tiled": [*_IREE_TILED, "--iree-global-opt-use-im2col-for-convs=true"],
}


def load_variform(path, threads, device="cpu", variant=None):
    import variform

    model = variform.load(path, device=device, threads=threads, variant=variant)
    return lambda inputs: list(model.run(inputs).values())


def load_onnxruntime(path, threads):
    import onnxruntime

    return _session(onnxruntime, path, threads)


def load_session(path, threads):
    import variform.onnxruntime

    return _session(variform.onnxruntime, path, threads)


def _session(onnxruntime, path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def load_openvino(path, threads, in_f32=True):
    import openvino

    options = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    options |= {"INFERENCE_PRECISION_HINT": "f32"} if in_f32 else {}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).values())


def compile_iree(path, name, flags):
    """The module, or the failure, is kept beside the model: IREE takes minutes over some."""
    import subprocess
    import tempfile

    module, failure = (path.with_suffix(f".{name}.{kind}") for kind in ("vmfb", "failed"))
    if not module.exists() and not failure.exists():
        tools = Path(sys.executable).parent
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            text, finished = Path(folder, "model.mlir"), Path(folder, module.name)
            importer = [tools / "iree-import-onnx", path, "--opset-version", "20", "-o", text]
            compiler = [tools / "iree-compile", text, *flags, "-o", finished]
            try:
                for command in (importer, compiler):
                    subprocess.run(command, check=True, capture_output=True, text=True)
                finished.replace(module)
            except subprocess.CalledProcessError as error:
                failure.write_text(f"exit status {error.returncode}: {error.stderr[:2000]}")
    if not module.exists():
        raise RuntimeError(f"it didn't compile ({failure.name}): {failure.read_text()}")
    return module


def load_iree(path, threads, name):
    """IREE fixes its thread count for the life of the process."""
    import iree.runtime
    import onnx

    graph = onnx.load(path).graph
    order = [value.name for value in graph.input]
    # The tiled builds may put a megabyte on a worker's stack.
    iree.runtime.flags.parse_flags(
        f"--task_topology_group_count={threads}", f"--task_worker_stack_size={8 << 20}"
    )
    module = iree.runtime.load_vm_flatbuffer_file(
        str(compile_iree(path, name, [*_IREE_TARGET, *IREE_FLAGS[name]])), driver="local-task"
    )
    function = module[graph.name]

    def run(inputs):
        results = function(*(inputs[key] for key in order))
        return [r.to_host() for r in (results if isinstance(results, tuple) else [results])]

    return run
