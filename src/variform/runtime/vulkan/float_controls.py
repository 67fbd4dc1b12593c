"""Asking a driver to respect NaN, infinity, the sign of zero, and the subnormals of f16.

Otherwise it may take `x - x` and `x * 0` to be 0, and so any f16 below 0.00006.
Only some devices can be asked, so the request is added to a kernel when it is loaded, and no
variant depends on it. Kernels on matrix units also ask for rounding to the nearest.
"""

import struct
from collections.abc import Sequence

_HEADER_BYTES = 20
_EXTENSION, _IMPORT, _EXECUTION_MODE, _CAPABILITY = 10, 11, 16, 17
# SignedZeroInfNanPreserve, DenormPreserve and RoundingModeRTE, as capabilities and execution modes.
_MODES = (4466, 4461), (4464, 4459), (4467, 4462)
_EXTENSION_NAME = struct.unpack("<6I", b"SPV_KHR_float_controls\0\0")


def with_float_controls(
    spirv: bytes, special: Sequence[int], subnormal: Sequence[int], nearest: Sequence[int] = ()
) -> bytes:
    """A kernel that asks for each in the float types of these widths."""
    pairs = zip(_MODES, (special, subnormal, nearest), strict=True)
    wanted = {mode: widths for mode, widths in pairs if widths}
    if not wanted:
        return spirv
    extensions_end, modes = _find(spirv, _IMPORT), _find(spirv, _EXECUTION_MODE)
    (entry_point,) = struct.unpack_from("<I", spirv, modes + 4)
    return b"".join(
        [
            spirv[:_HEADER_BYTES],
            *(_instruction(_CAPABILITY, capability) for capability, _ in wanted),
            spirv[_HEADER_BYTES:extensions_end],
            _instruction(_EXTENSION, *_EXTENSION_NAME),
            spirv[extensions_end:modes],
            *(
                _instruction(_EXECUTION_MODE, entry_point, mode, width)
                for (_, mode), widths in wanted.items()
                for width in widths
            ),
            spirv[modes:],
        ]
    )


def _find(spirv: bytes, wanted: int) -> int:
    """Where the first instruction of a kind starts."""
    position = _HEADER_BYTES
    while True:
        opcode, words = struct.unpack_from("<HH", spirv, position)
        if opcode == wanted:
            return position
        position += 4 * max(words, 1)


def _instruction(opcode: int, *operands: int) -> bytes:
    return struct.pack(f"<HH{len(operands)}I", opcode, 1 + len(operands), *operands)
