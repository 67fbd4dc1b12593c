"""A quotient that is rounded comes out right on a device that multiplies by a reciprocal."""

import numpy as np
import pytest

from tests.support.kernels import KernelBuilder
from tests.support.vulkan import BASE, VulkanKernel, find_device
from variform.dialects import arith, math
from variform.reference import run_function
from variform.transforms.math.quotient import correct_rounded_quotients

SPECIAL = np.float32([0, -0.0, 1, np.inf, -np.inf, np.nan, 3e38, 1e-30])


def dividing(rounding):
    def body(emit, a, b):
        quotient = emit(arith.DivFOp(a, b))
        return emit(rounding(quotient))

    k = KernelBuilder()
    count = k.size()
    operands = [k.input(count), k.input(count)]
    return k.finish(k.generic((count,), 0, operands, lambda i: [(i,), (i,)], body))


def operands():
    """Quotients that are whole or ties, and then every pair of special values."""
    halves, divisors = (a.ravel() for a in np.mgrid[-9:40, 1:500].astype(np.float32))
    a, b = (each.ravel() for each in np.meshgrid(SPECIAL, SPECIAL))
    return [np.append(halves * divisors / 2, a), np.append(divisors, b)]


@pytest.mark.parametrize("rounding", [math.FloorOp, math.CeilOp, math.RoundEvenOp])
def test_a_reciprocal_is_enough(rounding, monkeypatch):
    kernel, (a, b) = dividing(rounding), operands()
    with np.errstate(all="ignore"):
        (expected,) = run_function(kernel, [a.size, a, b])
        monkeypatch.setattr(arith.DivFOp, "evaluate", lambda op, a, b: a * (1 / b))
        (sloppy,) = run_function(kernel, [a.size, a, b])
        correct_rounded_quotients(kernel)
        (corrected,) = run_function(kernel, [a.size, a, b])
    assert not np.array_equal(sloppy[:-64], expected[:-64])
    np.testing.assert_array_equal(corrected, expected)


@pytest.mark.parametrize("kind", ["lavapipe", "gpu"])
def test_on_a_device(kind):
    a, b = operands()
    VulkanKernel(dividing(math.FloorOp), BASE).check(find_device(kind), [a.size], [a, b], 0)


def test_other_quotients_are_left_alone():
    kernel = dividing(math.SqrtOp)
    correct_rounded_quotients(kernel)
    assert len(kernel.find_all(arith.DivFOp)) == 1
