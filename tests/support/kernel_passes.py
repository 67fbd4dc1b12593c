"""The functions of `transforms.kernel` that no Transform op reaches, as flags of `variform opt`."""

from dataclasses import dataclass

from variform.dialects.func import FuncOp
from variform.frontends.extension import Extension
from variform.ir.passes import Pass
from variform.transforms.kernel.bufferizing import bufferize
from variform.transforms.kernel.lowering import lower_kernel, scalarize_remaining
from variform.transforms.kernel.preparing import prepare_kernel
from variform.transforms.kernel.summing import sum_in_blocks
from variform.transforms.kernel.word_products import group_into_words

_FUNCTIONS = {
    "bufferize": bufferize,
    "group-byte-products": group_into_words,
    "lower-to-4-lanes": lambda kernel: lower_kernel(kernel, 4),
    "lower-and-hoist": lambda kernel: lower_kernel(kernel, 4, hoists=True),
    "prepare-kernel": prepare_kernel,
    "scalarize-remaining": scalarize_remaining,
    "sum-in-blocks": sum_in_blocks,
}


def _as_pass(flag, function):
    @dataclass(frozen=True)
    class OnKernels(Pass):
        name = flag

        def run(self, root):
            for kernel in root.find_all(FuncOp):
                if (replacement := function(kernel)) is not None:
                    kernel.block.insert(replacement, kernel)
                    kernel.erase()

    return OnKernels


EXTENSION = Extension(passes=[_as_pass(*item) for item in _FUNCTIONS.items()])
