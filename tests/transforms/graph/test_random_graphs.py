import pytest

from tests.support.graph_passes import dispatch_checked
from tests.support.random_graphs import Layouts, random_graph
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(60, 150))
def test_each_pass_keeps_the_answer(seed):
    graph = random_graph(seed, Layouts)
    dispatch_checked(graph.model(), *graph.own_inputs().values())
