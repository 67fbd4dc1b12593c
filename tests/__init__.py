"""Debian's C++ library is too old for conda-forge's Vulkan validation layer, and a process can
have only one. So the newer one is loaded here, before NumPy asks for any."""

import ctypes
import os

from tests.support.oracles import TOOLS

if (newer := TOOLS / "vulkan/conda/lib/libstdc++.so.6").exists():
    try:
        ctypes.CDLL("libstdc++.so.6", os.RTLD_NOLOAD)
    except OSError:
        ctypes.CDLL(str(newer))
