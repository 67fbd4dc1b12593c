"""What programs need from `onnxruntime.transformers` to run a model."""

import os
import sys

from variform.onnxruntime.installing import real_folders

if __name__ == "onnxruntime.transformers":
    # Its tools that rewrite models come from ONNX Runtime. They import each other by bare names.
    _tools = [os.path.join(folder, "transformers") for folder in real_folders()]
    __path__ += _tools
    sys.path += _tools
