"""Making `import onnxruntime` give this package, here and in child processes."""

import os
import sys
import warnings
from importlib.machinery import PathFinder

# It has a module named `onnxruntime` that calls `install`, and that name's package metadata.
_PATH_ENTRY = os.path.join(os.path.dirname(__file__), "path_entry")


def install() -> None:
    """Makes later imports of `onnxruntime` give `variform.onnxruntime`, also in child processes."""
    package = sys.modules[__name__.rpartition(".")[0]]
    current = sys.modules.get("onnxruntime")
    if current is package:
        return
    if hasattr(current, "InferenceSession"):
        warnings.warn("onnxruntime is imported already, and its importers keep it", stacklevel=2)
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = package
    package.__path__.extend(real_folders())
    if _PATH_ENTRY not in sys.path:
        sys.path.insert(1, _PATH_ENTRY)  # Programs take the first entry for their own folder.
    inherited = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    if _PATH_ENTRY not in inherited:
        os.environ["PYTHONPATH"] = os.pathsep.join([_PATH_ENTRY, *inherited])


def real_folders() -> list[str]:
    """Where ONNX Runtime is installed, if it is. Its tools, such as `quantization`, are Python."""
    spec = PathFinder.find_spec("onnxruntime", [each for each in sys.path if each != _PATH_ENTRY])
    return list((spec and spec.submodule_search_locations) or ())
