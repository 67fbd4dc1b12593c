"""ONNX Runtime's transformer optimizer, which fuses attention and more, ahead of a session."""

import tempfile
from pathlib import Path

from benchmarks.models import model_path

# The optimizer's name for the architecture, the heads and the width.
TRANSFORMERS = {
    "minilm": ("bert", 12, 384),
    "minilm-int8": ("bert", 12, 384),
    "bert": ("bert", 12, 768),
    "vit": ("vit", 12, 768),
    "gpt2": ("gpt2", 12, 768),
    "t5-encoder": ("t5", 8, 512),
    "whisper-encoder": ("bart", 6, 384),
}


def optimized_path(model):
    """Beside the model. The session applies its own optimizations on top."""
    original = model_path(model)
    path = original.with_suffix(".optimized.onnx")
    if not path.exists():
        from onnxruntime.transformers import optimizer  # It is slow to import.

        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            fused = optimizer.optimize_model(str(original), *TRANSFORMERS[model], opt_level=0)
            fused.save_model_to_file(str(finished := Path(folder, path.name)))
            finished.replace(path)
    return path
