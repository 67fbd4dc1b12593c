"""The same bounds, in machine code for each x86 target that this machine runs."""

import numpy as np
import pytest

from tests.support import accuracy
from tests.support.cpus import RUNNABLE, SCHEDULES
from tests.support.kernels import KernelBuilder, NativeKernel
from variform.dialects import nn
from variform.ir.types import F32, F64, dtype_of

# This machine's widest vectors, and the narrowest, which have no fused multiply-add.
TARGETS = [SCHEDULES[name] for name in dict.fromkeys([RUNNABLE[0], "x86-64-v2"])]
each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def compiled(build, type, arity, target):
    builder = KernelBuilder()
    size = builder.size()
    operands = [builder.input(size, element=type) for _ in range(arity)]
    result = builder.map(lambda emit, *xs: emit(build(*xs)), *operands, element=type)
    kernel = NativeKernel(builder.finish(result), target)

    def run(*arrays):
        output = np.empty_like(arrays[0])
        assert kernel.run([output.size], [*arrays, output]) == 0
        return output

    return run


@each_target
@pytest.mark.parametrize(("type", "samples"), [(F32, 5000), (F64, 500)], ids=["f32", "f64"])
@pytest.mark.parametrize("kind", accuracy.ULP_BOUNDS, ids=lambda kind: kind.name)
def test_error_bound(kind, type, samples, target):
    operands = accuracy.inputs_for(kind, dtype_of(type), samples)
    actual = compiled(kind, type, len(operands), target)(*operands)
    errors = accuracy.ulp_errors(actual, accuracy.true_values(kind, operands))
    accuracy.assert_within(accuracy.ULP_BOUNDS[kind], errors, operands)


@each_target
@pytest.mark.parametrize("tanh", [False, True])
def test_gelu(tanh, target):
    x = accuracy.unary_inputs(np.float32, 5000)
    actual = compiled(lambda x: nn.GeluOp(x, tanh=tanh), F32, 1, target)(x)
    errors = accuracy.ulp_errors(actual, accuracy.true_gelu(x, tanh), scale=x)
    accuracy.assert_within(accuracy.GELU_BOUND, errors, [x])
