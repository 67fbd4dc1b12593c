"""The target `web` against ONNX Runtime Web, in Node and in Chromium."""
