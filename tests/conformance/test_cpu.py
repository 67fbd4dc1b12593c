"""Every node test passes on the CPU, apart from those in a list that may only shrink."""

import pytest

from tests.conformance.suite import PASSES, listed_outcomes, node_cases, run_case

# ONNX takes seconds to make its cases, so collecting tests doesn't ask for their names.
SHARDS = 24


@pytest.mark.usefixtures("checking_mode")
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("twins", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_node_cases(twins, shard):
    """A twin is another case again, with its operator's function body spelled out."""
    listed = listed_outcomes()
    names = sorted(name for name in node_cases() if ("_expanded" in name) == twins)
    size = -(-len(names) // SHARDS)
    surprises = []
    for name in names[shard * size : (shard + 1) * size]:
        outcome, reason = run_case(name)
        if outcome != listed.get(name, PASSES):
            surprises.append(f"{name} {outcome}, but is listed as {listed.get(name)}: {reason}")
    assert not surprises, "\n".join(surprises)


def test_the_list_names_only_real_cases():
    assert set(listed_outcomes()) <= set(node_cases())
