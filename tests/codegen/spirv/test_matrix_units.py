"""Products on matrix units, in each maker's shape."""

from dataclasses import replace

import numpy as np
import pytest

from tests.codegen.spirv.test_schedules import check_matmul, convolution, matmul, normal, tiles
from tests.support.kernels import KernelBuilder
from tests.support.small_matrices import pose_as_any_units
from tests.support.vulkan import VulkanKernel, find_device
from variform.codegen.spirv.targets import VULKAN_TARGETS
from variform.dialects import arith
from variform.ir.types import F16, I8, I32
from variform.runtime.vulkan import abi

pytestmark = pytest.mark.usefixtures("validated")

TARGETS = {name: target for name, target in VULKAN_TARGETS.items() if target.matrix_units}
# Lavapipe is slow to compile the many small matrices that stand for a large one.
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in TARGETS if "16" in name]


@pytest.fixture(params=["vulkan-matrix8", "gpu", *SLOW])
def units(request, monkeypatch):
    """A real GPU runs its own shapes, and lavapipe those of all."""
    if request.param != "gpu":
        if request.param != "vulkan-matrix8":
            pose_as_any_units(monkeypatch)
        return find_device("new-lavapipe"), TARGETS[request.param]
    device = find_device("gpu")
    for target in TARGETS.values():
        keys = {(abi.PROPERTY, abi.matrix_key(*unit)) for unit in target.matrix_units}
        if keys <= device.properties.keys():
            return device, target
    return pytest.skip("the GPU has none of these matrix units")


def on_units(source, target, tiling=None):
    choices = tiling and tiling | {"matrix_units": 1}
    kernel = VulkanKernel(source, target, choices=choices)
    assert kernel.needs("CooperativeMatrixKHR")
    return kernel


def test_halves_of_any_size(units):
    device, target = units
    shape = (None,) * 4
    kernel = on_units(matmul(shape, F16), target, tiles(4, 8, 8, 16, steps=4))
    for actual in [(1, 1, 1, 1), (2, 70, 130, 83), (1, 3, 5, 0)]:
        check_matmul(kernel, device, shape, actual, np.float16)


@pytest.mark.parametrize("units", ["vulkan-matrix8", "gpu"], indirect=True)
def test_a_convolution(units):
    device, target = units
    kernel, inputs = convolution(10, 40, 80, 1, F16)
    on_units(kernel, target).check(device, [2], inputs, 1e-4)


def byte_product(columns, words):
    build = KernelBuilder()
    rows = build.size()
    a, b = build.input(rows, 4 * words, element=I8), build.input(words, columns, 4, element=I8)

    def body(emit, a, b, total):
        factors = emit(arith.ExtUIOp(a, type=I32)), emit(arith.ExtSIOp(b, type=I32))
        return emit(arith.AddIOp(total, emit(arith.MulIOp(*factors))))

    indexing = lambda i, j, k: [[i, k], [k // 4, j, k % 4]]  # noqa: E731
    return build.finish(build.generic((rows, columns), 1, [a, b], indexing, body, 7, I32))


def test_bytes_are_exact(units):
    device, target = units
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in [(37, 172), (43, 72, 4)])
    a[0], a[1], b[:, 0], b[:, 1] = -1, 0, -128, 127
    on_units(byte_product(72, 43), target, tiles(2, 8, 4, 16, steps=2)).check(device, [37], [a, b])


@pytest.mark.parametrize("units", ["vulkan-matrix8", "gpu"], indirect=True)
def test_f32_is_rounded_only_on_request(units):
    device, target = units
    source = matmul((1, 48, 64, 96))
    assert not VulkanKernel(source, target).needs("CooperativeMatrixKHR")
    kernel = on_units(source, replace(target, precision="f16"))
    a, b = normal(1, 48, 96), normal(1, 96, 64)
    rounded = np.abs(a.astype(np.float16).astype(float) @ b.astype(np.float16).astype(float) + 0.5)
    _, result = kernel.run(device, [], [a, b], rounded.astype(np.float32))
    np.testing.assert_allclose(result, rounded, atol=1e-4)
