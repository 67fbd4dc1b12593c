"""Seeded random ONNX graphs, with odd sizes and with sizes that are only known at run time.

A mix says which types, sizes and steps a graph is drawn from.
"""

from tests.support.random_graphs.graph import ORT_ERRORS, is_float
from tests.support.random_graphs.mixes import AnySize, Everything, Layouts

__all__ = ["ORT_ERRORS", "AnySize", "Everything", "Layouts", "is_float", "random_graph"]


def random_graph(seed, mix=Everything):
    return mix(seed).grow()
