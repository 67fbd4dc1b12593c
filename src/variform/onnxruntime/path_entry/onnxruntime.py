"""What `import onnxruntime` finds in a child of a process that has installed the stand-in."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

if find_spec("variform") and find_spec("variform.onnxruntime"):
    import_module("variform.onnxruntime").install()
else:
    # This is another Python environment, which keeps its own ONNX Runtime.
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    del sys.modules[__name__]
    import_module(__name__)
