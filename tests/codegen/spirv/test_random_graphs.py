"""Random graphs with odd and dynamic sizes, under the schedules of small devices and large ones."""

import pytest

from tests.support.onnx_models import assert_same_outputs, run_reference
from tests.support.random_graphs import Layouts, random_graph
from tests.support.seeds import seeds
from tests.support.vulkan import BASE, WIDE, find_device, load_on, only

pytestmark = pytest.mark.usefixtures("validated")


@pytest.mark.parametrize("seed", seeds(8, 400))
@pytest.mark.parametrize(
    ("kind", "target"),
    [("swiftshader", BASE), ("lavapipe", WIDE), ("gpu", WIDE)],
    ids=["swiftshader", "lavapipe", "gpu"],
)
def test_matches_the_reference(kind, target, seed, monkeypatch):
    # Wide subgroups make those schedules worth choosing, but any size runs them rightly.
    monkeypatch.setitem(find_device(kind).properties, ("vulkan", "subgroup_size"), 32)
    graph = random_graph(seed, Layouts)
    model, inputs = graph.model(), graph.own_inputs()
    outputs = load_on(kind, model, only(target)).run(inputs)
    assert_same_outputs(list(outputs.values()), run_reference(model, inputs), 1e-3, 1e-3)
