"""ONNX's node tests do on Vulkan devices what they do on the CPU."""

import numpy as np
import pytest

from tests.conformance.suite import (
    PASSES,
    REFUSED,
    node_cases,
    one_case_per_op,
    passing_cases,
    run_case,
)
from tests.support.vulkan import DEVICES, device_name, find_device, load_on

pytestmark = pytest.mark.usefixtures("validated")

SHARDS = 8
# ONNX's own results round at every step, and are further from exact than a Vulkan device's.
JUDGED_EXACTLY = ("attention_4d_causal_fp16", "attention_4d_causal_fp16_expanded")


def check(kind, names):
    device, surprises = device_name(kind), []
    has_doubles = find_device(kind).hardware.has("Float64")
    for name in (name for name in names if name not in JUDGED_EXACTLY):
        outcome, reason = run_case(name, device)
        is_excused = outcome == REFUSED and "Float64" in reason and not has_doubles
        if outcome != PASSES and not is_excused:
            surprises.append(f"{name} {outcome}: {reason}")
    assert not surprises, "\n".join(surprises)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_op(shard):
    # SwiftShader once miscompiled this one's sort.
    names = [*one_case_per_op(0.5), "unique_not_sorted_without_axis_2d"]
    # In one test, the second device finds the kernels in the cache.
    for kind in ("lavapipe", "swiftshader"):
        check(kind, names[shard::SHARDS])


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(8 * SHARDS))
@pytest.mark.parametrize("kind", DEVICES)
def test_every_case(kind, shard):
    check(kind, passing_cases()[shard :: 8 * SHARDS])


@pytest.mark.slow
@pytest.mark.parametrize("name", JUDGED_EXACTLY)
@pytest.mark.parametrize("kind", DEVICES)
def test_float16_attention_is_closer_to_exact_than_onnx(kind, name):
    case = node_cases()[name]
    ((inputs, (theirs,)),) = case.data_sets
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])))
    exact = weights / weights.sum(-1, keepdims=True) @ v
    ours = load_on(kind, case.model)(*inputs)
    assert np.abs(ours / exact - 1).max() <= min(case.rtol, np.abs(theirs / exact - 1).max())
