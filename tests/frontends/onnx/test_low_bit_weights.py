"""MatMulNBits, whose weights are decoded as they are multiplied."""

import numpy as np
import pytest

import variform
from tests.support import vulkan
from tests.support.onnx_models import Constant, single_node

DEPTH = 96


def product(bits, block, width, has_zeros, dtype=np.float32):
    """A model for any number of rows, and its weights."""
    random, blocks = np.random.default_rng(width), DEPTH // block
    codes = random.integers(0, 1 << bits, (width, blocks, block))
    scales = random.uniform(-1, 1, (width, blocks, 1)).astype(dtype)
    zeros = random.integers(0, 1 << bits, (width, blocks)) if has_zeros else None

    def packed(numbers):
        per_byte = 8 // bits
        numbers = np.pad(numbers, [(0, 0), (0, -numbers.shape[1] % per_byte)])
        shifted = numbers.reshape(width, -1, per_byte) << np.arange(0, 8, bits)
        return shifted.sum(-1).astype(np.uint8)

    model, _ = single_node(
        "MatMulNBits",
        np.zeros((5, DEPTH), dtype),
        Constant(packed(codes.reshape(width, -1)).reshape(width, blocks, -1)),
        Constant(scales.ravel()),
        *([Constant(packed(zeros).ravel())] if has_zeros else []),
        domain="com.microsoft",
        K=DEPTH,
        N=width,
        bits=bits,
        block_size=block,
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    middle = zeros[..., None] if has_zeros else 1 << bits - 1
    return model, ((codes - middle) * scales.astype(np.float64)).reshape(width, DEPTH).T


def check(model, weights, tolerance=2e-6):
    for rows in (1, 6, 19):
        x = np.random.default_rng(rows).standard_normal((rows, DEPTH)).astype(model.inputs[0].dtype)
        expected = x @ weights
        np.testing.assert_allclose(model(x), expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("device", ["cpu", "lavapipe", "swiftshader"])
@pytest.mark.parametrize(
    ("bits", "block", "width", "has_zeros"),
    [(4, 32, 41, False), (4, 16, 1, True), (8, 32, 20, True), (2, 32, 5, True)],
)
def test_a_product(device, bits, block, width, has_zeros, checking_mode, validated):
    model, weights = product(bits, block, width, has_zeros)
    check(vulkan.load_on(device, model), weights)


def test_half_precision():
    model, weights = product(4, 32, 16, True, np.float16)
    check(vulkan.load_on("cpu", model), weights, tolerance=2**-10)


def test_the_weights_are_never_widened():
    model, _ = product(4, 32, 1024, False)
    x = np.ones((1, DEPTH), np.float32)
    loaded = variform.load(variform.compile(model, targets="x86-64-v2"))
    (timing,) = loaded.profile({loaded.inputs[0].name: x})
    assert timing.weight_bytes < DEPTH * 1024
