"""In ONNX Runtime, the Python classes around the native ones."""

from variform.onnxruntime.interface import InferenceSession, IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
