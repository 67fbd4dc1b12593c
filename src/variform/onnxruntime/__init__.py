"""The interface of the package `onnxruntime`. `install()` puts it in that package's place."""

from variform.onnxruntime import capi as capi
from variform.onnxruntime.installing import install as install
from variform.onnxruntime.interface import *  # noqa: F403
from variform.onnxruntime.settings import INTERFACE_VERSION

__version__ = version = INTERFACE_VERSION
package_name = "onnxruntime"
cuda_version = ""
