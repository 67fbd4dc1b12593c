"""In ONNX Runtime, another name for the native module."""

from variform.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
