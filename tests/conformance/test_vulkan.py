"""ONNX's node tests do on Vulkan devices what they do on the CPU."""

import pytest

from tests.conformance.suite import PASSES, REFUSED, listed_outcomes, node_cases, run_case
from tests.support.vulkan import DEVICES, device_name, find_device

pytestmark = pytest.mark.usefixtures("validated")

SHARDS = 8


def passing_cases():
    listed = listed_outcomes()
    return [name for name in sorted(node_cases()) if name not in listed]


def one_case_per_op():
    by_op = {}
    for name in passing_cases():
        if len(nodes := node_cases()[name].model.graph.node) == 1:
            by_op.setdefault(nodes[0].op_type, []).append(name)
    # SwiftShader once miscompiled this one's sort.
    return [
        *(names[len(names) // 2] for names in by_op.values()),
        "unique_not_sorted_without_axis_2d",
    ]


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
    # In one test, the second device finds the kernels in the cache.
    for kind in ("lavapipe", "swiftshader"):
        check(kind, one_case_per_op()[shard::SHARDS])


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(8 * SHARDS))
@pytest.mark.parametrize("kind", DEVICES)
def test_every_case(kind, shard):
    check(kind, passing_cases()[shard :: 8 * SHARDS])
