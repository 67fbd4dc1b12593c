"""Shows ONNX Runtime an older CPU while it picks its kernels, which it has no setting for.

Linux on x86 can have `cpuid` fault in one thread. A handler then answers for the instruction.
"""

import ctypes
import signal
import sys
from contextlib import contextmanager

import numpy as np
from onnx import parser

import variform
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.runtime.cpu import features

_ARCH_PRCTL, _ARCH_SET_CPUID, _SA_SIGINFO = 158, 0x1012, 4
_CPUID = b"\x0f\xa2"
# Where a `ucontext_t` keeps rax, rbx, rcx and rdx, and rip, in words.
_REGISTERS, _RIP = (18, 16, 19, 17), 21
# Intel's matrix units, and the dot products of signed bytes, which no variant has.
_ALWAYS_HIDDEN = [(7, 0, 3, 22), (7, 0, 3, 24), (7, 0, 3, 25), (7, 1, 3, 4)]
_PRODUCT = """<ir_version: 8, opset_import: ["" : 17]>
    square (float[8, 8] x) => (float[8, 8] y) { y = MatMul(x, x) }"""

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64))


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def hold_onnxruntime_to(variant):
    """Keeps it from the features that a variant lacks. It mustn't have been imported yet."""
    target, *optional = variant.split("+")
    if sys.platform != "linux" or not target.startswith("x86-64") or "onnxruntime" in sys.modules:
        raise variform.Error(
            "ONNX Runtime can be held to a variant only on x86 Linux, at its start"
        )
    kept = {*CPU_TARGETS[target].features, *optional}
    hidden = [row[:4] for name, row in features.X86_FEATURES.items() if name not in kept]
    model = parser.parse_model(_PRODUCT).SerializeToString()
    with _hiding(hidden + _ALWAYS_HIDDEN):
        import onnxruntime

        # A thread that began now would fault after the handler has gone.
        (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
        onnxruntime.InferenceSession(model, options).run(None, {"x": np.ones((8, 8), np.float32)})


@contextmanager
def _hiding(bits):
    """Each bit is a leaf, a subleaf, a register and a position."""
    libc, before = ctypes.CDLL(None), _SignalAction()

    def allow_cpuid(allowed):
        return libc.syscall(_ARCH_PRCTL, _ARCH_SET_CPUID, ctypes.c_ulong(allowed)) == 0

    def answer(number, details, context):
        if ctypes.string_at(context[_RIP], len(_CPUID)) != _CPUID:
            libc.sigaction(number, ctypes.byref(before), None)
            return
        asked = [context[at] & 0xFFFF_FFFF for at in _REGISTERS[::2]]
        allow_cpuid(True)
        words = list(features._cpuid(*asked))
        allow_cpuid(False)
        for leaf, subleaf, register, bit in bits:
            # Of these leaves, only the seventh has subleaves.
            if leaf == asked[0] and (leaf != 7 or subleaf == asked[1]):
                words[register] &= ~(1 << bit)
        for at, word in zip(_REGISTERS, words, strict=True):
            context[at] = word
        context[_RIP] += len(_CPUID)

    action = _SignalAction(_Handler(answer), flags=_SA_SIGINFO)
    libc.sigaction(signal.SIGSEGV, ctypes.byref(action), ctypes.byref(before))
    try:
        if not allow_cpuid(False):
            raise variform.Error("this system can't hide CPU features: it lacks `cpuid_fault`")
        yield
    finally:
        allow_cpuid(True)
        libc.sigaction(signal.SIGSEGV, ctypes.byref(before), None)
