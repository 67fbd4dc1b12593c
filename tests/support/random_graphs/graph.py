"""A finished random graph: its model, and inputs for it at several sizes."""

import random
from typing import NamedTuple

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as ort

import variform
from tests.support.onnx_models import make_model, run_reference, value_info

ORT_ERRORS = (ort.Fail, ort.InvalidArgument, ort.InvalidGraph, ort.RuntimeException, RuntimeError)
ORT_ERRORS += (ort.NotImplemented,)


def is_float(dtype):
    return "float" in dtype.name


class Graph(NamedTuple):
    """`values` has every tensor, for the sizes that the graph was made with.

    `dynamic` says which axes of the inputs are dynamic: "none", "all", or "some", which are those
    whose size is a key of `symbols`.
    """

    nodes: list
    inputs: list[str]
    constants: list[str]
    outputs: list[str]
    values: dict[str, np.ndarray]
    dynamic: str
    symbols: dict[int, str]
    other_sizes: tuple[tuple[int, ...], ...]

    def model(self):
        constants = {name: self.values[name] for name in self.constants}
        shapes = {name: self._dimensions(name) for name in self.inputs}
        model = make_model(self.nodes, self.own_inputs(), self.outputs, constants, shapes=shapes)
        # Where the length of index tuples is dynamic, only a declaration gives the result's rank.
        for name in (node.output[0] for node in self.nodes if node.op_type == "GatherND"):
            result = self.values[name]
            model.graph.value_info.append(value_info(name, result, [None] * result.ndim))
        return model

    def _dimensions(self, name):
        sizes = self.values[name].shape
        if self.dynamic == "all":
            return [f"{name}_{axis}" for axis in range(len(sizes))]
        return [self.symbols.get(size, size) if self.dynamic == "some" else size for size in sizes]

    def own_inputs(self):
        return {name: self.values[name] for name in self.inputs}

    def input_sets(self):
        """The graph's own inputs, and then the same values at other sizes, which may not fit it."""
        inputs = self.own_inputs()
        yield inputs
        sizes = {size for array in inputs.values() for size in array.shape}
        if self.dynamic == "some" and sizes & set(self.symbols):
            chance = random.Random(sum(array.size for array in inputs.values()))
            columns = [chance.sample(self.other_sizes, len(self.other_sizes)) for _ in self.symbols]
            for choices in zip(*columns, strict=True):
                other = dict(zip(self.symbols, map(chance.choice, choices), strict=True))
                yield {
                    name: np.resize(array, [other.get(size, size) for size in array.shape])
                    for name, array in inputs.items()
                }

    def suits_onnx_runtime(self, inputs):
        """The inputs fit, and no tensor is empty, on which it may answer wrongly or crash."""
        every = [name for node in self.nodes for name in node.output]
        try:
            results = run_reference(self._replace(outputs=every).model(), inputs)
        except variform.InputError:
            return False
        return all(array.size for array in (*inputs.values(), *results))

    def pruned(self):
        """Drops what no output needs. A tensor whose node is gone becomes an input."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed & set(node.output):
                nodes.insert(0, node)
                needed |= set(node.input) - {""}
        constants = [name for name in self.constants if name in needed]
        inputs = sorted(needed - {name for node in nodes for name in node.output} - set(constants))
        return self._replace(nodes=nodes, inputs=inputs, constants=constants)
