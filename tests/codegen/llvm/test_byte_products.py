"""Products of bytes are exact on every variant, whatever the signs and zero points."""

import numpy as np
import pytest

import variform
from tests.runtime.test_other_cpus import outputs_in, run_on
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import Constant, single_node
from variform.runtime.cpu.features import cpu_features


def product(a_type, b_type, depth, columns):
    """A model, its input and the right answer. The first rows and columns hold the extremes."""
    rng = np.random.default_rng(0)
    a_range, b_range = np.iinfo(a_type), np.iinfo(b_type)
    a = rng.integers(a_range.min, a_range.max, (11, depth), a_type, endpoint=True)
    b = rng.integers(b_range.min, b_range.max, (depth, columns), b_type, endpoint=True)
    a[0], a[1], b[:, 0], b[:, 1] = a_range.max, a_range.min, b_range.max, b_range.min
    a_zero, b_zero = a[5, 0], b[3].copy()
    model, inputs = single_node("MatMulInteger", a, Constant(b), a_zero, Constant(b_zero))
    return model, inputs, (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)


@pytest.mark.parametrize(
    ("a_type", "b_type", "depth", "columns"),
    [
        (np.uint8, np.int8, 64, 50),
        (np.int8, np.uint8, 20, 9),
        (np.uint8, np.uint8, 7, 33),
        (np.int8, np.int8, 4, 2),
    ],
)
def test_every_variant_that_runs_here(a_type, b_type, depth, columns):
    model, inputs, expected = product(a_type, b_type, depth, columns)
    module = variform.compile(model, targets=RUNNABLE)
    for variant in [None, *RUNNABLE]:
        (actual,) = variform.load(module, variant=variant).run(inputs).values()
        np.testing.assert_array_equal(actual, expected)


def test_vnni_is_picked_where_there_is_one():
    model, _, _ = product(np.uint8, np.int8, 64, 50)
    picked = variform.load(variform.compile(model, targets="host")).variant
    assert picked.endswith("+avx512vnni") == bool(cpu_features().get("avx512vnni"))


@pytest.mark.parametrize(
    ("cpu", "variant"), [("cortex-a53", "aarch64"), ("cortex-a76", "aarch64+dotprod")]
)
def test_arm(cpu, variant, tmp_path):
    model, inputs, expected = product(np.uint8, np.int8, 64, 50)
    result = run_on(cpu, variform.compile(model, targets="aarch64"), inputs, tmp_path)
    assert result.stdout.strip() == variant, result.stderr
    np.testing.assert_array_equal(outputs_in(tmp_path)[0], expected)
