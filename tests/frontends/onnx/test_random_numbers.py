"""The random operators."""

import numpy as np
import pytest

from tests.support.onnx_models import parse_model, run_reference, single_node
from tests.support.vulkan import load_on
from variform.runtime import entropy

DRAWS = """g () => (plain, stacked) {{
    plain = RandomUniform<shape=[99]{seed}>()  three = Constant<value_int=3>()
    stacked = Loop(three, "") <body = pass (int64 i, bool on) => (go, row) {{
        go = Identity(on)  row = RandomUniform<shape=[99]{seed}>()
    }}>
}}"""


def distinct_rows(*arrays):
    return len(np.unique(np.vstack(arrays), axis=0))


@pytest.mark.parametrize("device", ["cpu", "swiftshader"])
def test_each_call_and_each_pass_draws_fresh_numbers(device):
    source = parse_model(DRAWS.format(seed=""))
    model = load_on(device, source)
    assert distinct_rows(*model(), *model(), *load_on(device, source)()) == 12
    with entropy.frozen():
        np.testing.assert_array_equal(model()[0], run_reference(source, {})[0])


@pytest.mark.parametrize("device", ["cpu", "swiftshader"])
def test_a_seed_repeats_in_each_call_but_not_in_each_pass(device):
    source = parse_model(DRAWS.format(seed=", seed=7.0"))
    model = load_on(device, source)
    assert distinct_rows(*model(), *model(), *run_reference(source, {})) == 4


@entropy.frozen()
def test_random_numbers_have_their_distribution():
    def draw(op_type, *arguments, **attributes):
        return run_reference(*single_node(op_type, *arguments, **attributes))[0]

    shape = [200, 500]
    uniform = draw("RandomUniform", shape=shape, low=1.0, high=3.0, seed=1.0)
    assert np.histogram(uniform, 10, (1, 3))[0] == pytest.approx(10_000, rel=0.04)
    other = draw("RandomUniform", shape=shape, seed=2.0)
    for unrelated in (other, np.roll(uniform, 1)):
        assert abs(np.corrcoef(uniform.ravel(), unrelated.ravel())[0, 1]) < 0.015
    normal = draw("RandomNormalLike", uniform, mean=4.0, scale=2.0)
    assert np.percentile(normal, [15.87, 50, 97.72]) == pytest.approx([2, 4, 8], abs=0.06)
    assert draw("Bernoulli", np.full(shape, 0.3, np.float32)).mean() == pytest.approx(0.3, abs=0.01)
    classes = draw("Multinomial", np.log(np.float32([[1, 3, 6]])), sample_size=10**5)
    assert np.bincount(classes[0]) / 10**5 == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
    dropped = draw("Dropout", np.ones(shape, np.float32), np.float32(0.75), np.True_)
    assert set(np.unique(dropped)) == {0, 4} and dropped.mean() == pytest.approx(1, abs=0.03)
