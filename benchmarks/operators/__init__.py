"""Every family of operators beside ONNX Runtime: `python -m benchmarks.operators`."""
