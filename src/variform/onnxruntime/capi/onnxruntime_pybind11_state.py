"""In ONNX Runtime, the native module."""

from variform.onnxruntime.errors import *  # noqa: F403
from variform.onnxruntime.interface import *  # noqa: F403
