"""ONNX's node tests do on Vulkan devices what they do on the CPU."""

import pytest

from tests.conformance.suite import PASSES, REFUSED, one_case_per_op, passing_cases, run_case
from tests.support.vulkan import DEVICES, device_name, find_device

pytestmark = pytest.mark.usefixtures("validated")

SHARDS = 8


def check(kind, names):
    device, surprises = device_name(kind), []
    has_doubles = find_device(kind).hardware.has("Float64")
    for name in names:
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
