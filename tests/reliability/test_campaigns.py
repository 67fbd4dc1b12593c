"""The first seeds of each campaign, and that a campaign notices what goes wrong."""

import ctypes
import time
from functools import partial

import pytest

from tests.reliability import damage, graphs
from tests.reliability.campaign import FAULT, Caps, run_campaign
from tests.support import vulkan
from tests.support.cpus import OWN_ARCHITECTURE
from tests.support.random_graphs import random_graph
from tests.support.seeds import seeds

TARGETS = list(OWN_ARCHITECTURE.values())


@pytest.mark.parametrize("seed", seeds(12, 24))
def test_a_random_graph_agrees_with_the_reference(seed):
    assert graphs.check_seed(seed, [TARGETS[seed % len(TARGETS)]]) == "agrees"


@pytest.mark.parametrize("seed", seeds(26, 28)[24:])
def test_a_random_graph_agrees_on_arm_and_vulkan(seed):
    devices = [vulkan.device_name(kind) for kind in ("lavapipe", "swiftshader")]
    assert graphs.check_seed(seed, ["aarch64"], devices) == "agrees"


def test_a_bad_index_that_no_output_needs_is_no_fault():
    # A `GatherND` that strays, and a `Slice` of it that is empty.
    assert graphs.check_seed(843, TARGETS[:1]) == "agrees"


def test_onnx_runtime_is_spared_an_empty_tensor_inside_a_graph():
    # At one size, a `Slice` leaves nothing to normalize, and ONNX Runtime would crash.
    (outcome,) = run_campaign(partial(graphs.check_seed, targets=TARGETS[:1]), [4399])
    assert outcome.kind == "agrees"


def test_a_damaged_module_is_refused_or_still_right(tmp_path):
    outcomes = {damage.check_module(seed, tmp_path) for seed in range(300)}
    assert outcomes == {"refused", "still right"}


def test_a_mutated_model_is_refused_or_compiles(tmp_path):
    outcomes = {damage.check_model(seed, tmp_path) for seed in range(0, 300, 3)}
    assert outcomes == {"refused", "compiles"}


def test_each_kind_of_fault_costs_only_its_own_case():
    cases = [
        partial(ctypes.string_at, 8),
        partial(time.sleep, 60),
        partial(bytearray, 1 << 40),
        lambda: "fine",
    ]
    crash, hang, greed, fine = run_campaign(lambda at: cases[at](), range(4), Caps(seconds=2))
    assert (crash.kind, crash.detail) == (FAULT, "crashed with SIGSEGV")
    assert (hang.kind, hang.detail) == (FAULT, "ran out of time")
    assert greed.kind == FAULT and "MemoryError" in greed.detail
    assert fine == (3, "fine", "")


def test_shrinking_leaves_the_node_at_fault():
    graph = next(each for each in map(random_graph, range(50)) if len(each.nodes) > 5)
    culprit = graph.nodes[3]

    def check(candidate):
        assert culprit not in candidate.nodes

    assert graphs.shrink(graph, check).nodes == [culprit]
