"""Building single kernels, and running their machine code between guard pages."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from variform.codegen.llvm.backend import generate_kernel
from variform.codegen.llvm.executor import link_for
from variform.codegen.llvm.machine import compile_object
from variform.dialects import arith, flow, func, linalg
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.affine import AffineMap, dims
from variform.ir.builder import Builder
from variform.ir.core import Block
from variform.ir.expressions import Expr
from variform.ir.types import DYNAMIC, F32, INDEX, TensorType
from variform.reference import run_function
from variform.runtime.cpu.image import MappedImage
from variform.runtime.cpu.systems import system
from variform.transforms.graph.classifying import classify

_ENTRY = ctypes.CFUNCTYPE(
    ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2, ctypes.c_void_p
)


class KernelBuilder:
    """Sizes come first, then tensors, as in an outlined kernel."""

    def __init__(self):
        self.builder = Builder(Block())
        self.sizes = SizeEmitter(self.builder)

    def size(self):
        return Expr.of(self.builder.block.add_argument(INDEX))

    def input(self, *shape, element=F32):
        static = tuple(size if isinstance(size, int) else DYNAMIC for size in shape)
        argument = self.builder.block.add_argument(TensorType(static, element))
        return self.builder.emit(flow.TieShapeOp.build(argument, self.sizes.mixed(shape)))

    def generic(self, shape, reductions, inputs, indexing, body, start=None, element=F32):
        """Loops are the result's dimensions, then the reductions. `indexing` maps them to each
        input's indices. `body(emit, *elements)` gets the accumulator last if there is a `start`."""
        count = len(shape) + reductions
        output = self.sizes.empty(shape, element)
        if start is not None:
            start = self.builder.emit(arith.constant(start, element))
            output = self.builder.emit(linalg.FillOp(start, output))
        maps = [AffineMap(count, tuple(indices)) for indices in indexing(*dims(count))]
        maps.append(AffineMap.selecting(count, range(len(shape))))
        kinds = ["parallel"] * len(shape) + ["reduction"] * reductions

        def compute(builder, arguments):
            return [body(builder.emit, *(arguments if start is not None else arguments[:-1]))]

        return self.builder.emit(linalg.GenericOp.build(inputs, [output], maps, kinds, compute))

    def map(self, body, *inputs, element=F32):
        indexing = lambda *loops: [loops] * len(inputs)  # noqa: E731
        return self.generic(shape_of(inputs[0]), 0, inputs, indexing, body, element=element)

    def finish(self, *results, packed=False):
        self.builder.insert(func.ReturnOp(results))
        kernel = func.FuncOp.from_block("kernel", self.builder.block)
        kernel.attributes[flow.KERNEL] = classify(kernel, for_gpu=False, packed=packed)
        return kernel


def multiply_add(emit, a, b, accumulator):
    return emit(arith.AddFOp(accumulator, emit(arith.MulFOp(a, b))))


def guarded(array):
    """A copy that ends where an unreadable page starts, so that an overrun is a crash."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, pages + mmap.PAGESIZE)
    copy = np.ndarray(array.shape, array.dtype, memory, pages - array.nbytes)
    copy[...] = array
    end = ctypes.addressof(ctypes.c_char.from_buffer(memory, pages))
    assert system.forbid_access(end, mmap.PAGESIZE)
    return copy


class NativeKernel:
    def __init__(self, kernel, target, script=None, choices=None):
        self.kernel = kernel
        self.generated = generate_kernel(kernel, target, script, choices)
        image = link_for(
            target, [compile_object(self.generated.llvm_ir, target, self.generated.is_tidy)]
        )
        self.code = image.data
        self._mapped = MappedImage(image.data)
        self._entry = _ENTRY(self._mapped.address + image.symbols[kernel.sym_name])

    def run(self, sizes, buffers):
        """Runs the workgroups in two calls, the later ones first. Gives the status."""
        if sys.platform == "win32":
            pytest.skip("ctypes can't call a kernel there, for it has another calling convention")
        count, _, _, scratch_bytes = map(int, run_function(self.generated.launch, sizes))
        scratch = guarded(np.zeros(scratch_bytes, np.uint8))
        bindings = np.array([buffer.ctypes.data for buffer in buffers], np.uint64)
        constants = np.array(sizes, np.int32)
        return max(
            self._entry(bindings.ctypes.data, constants.ctypes.data, *span, scratch.ctypes.data)
            for span in ((count // 2, count), (0, count // 2))
        )

    def check(self, sizes, inputs):
        """Compares with the reference interpreter, and gives the result."""
        (expected,) = run_function(self.kernel, [*sizes, *inputs])
        result = guarded(np.full_like(expected, 77))
        assert self.run(sizes, [*map(guarded, inputs), result]) == 0
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5)
        return result
