"""Growing a graph. Each node is evaluated as it is added, which shows whether it is valid."""

import math
import random
from contextlib import suppress

import ml_dtypes
import numpy as np
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort

import variform
from tests.support.onnx_models import make_model, run_onnxruntime, run_reference
from tests.support.random_graphs.graph import ORT_ERRORS, Graph, is_float

_FLOATS = ("float32",) * 9 + ("float16", "float16", "float64", "bfloat16")
_INTEGERS = ("int8", "int16", "int32", "int32", "int64", "int64")
_INTEGERS += ("uint8", "uint8", "uint16", "uint32", "uint64")
_TYPES = (*_FLOATS, *_FLOATS, *_INTEGERS, "bool", "bool")
_MAX_MAGNITUDE = 200
# These round nothing, so a comparison of their results can't go either way.
_EXACT = """Abs Ceil Clip Compress Concat DepthToSpace Expand Flatten Floor Gather GatherElements
    GatherND Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round ScatterND Sign
    Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905


class GrowingGraph:
    """A mix gives `first_shape` and these attributes. A choice that is listed twice is likelier."""

    steps: str
    node_counts: tuple[int, ...]
    sizes: tuple[int, ...]
    # The sizes that stand for dynamic ones while the graph grows, with their names.
    symbols: dict[int, str]
    most_elements = 20_000
    dynamic = ("some",)
    # The groups that a symbol takes one size from in turn, when the graph runs again.
    other_sizes = ()

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []
        # `shapes` has the tensors that a step may start from.
        self.values, self.shapes, self.rounded = {}, {}, set()
        # The type of the tensor that the current step starts from.
        self.dtype = np.dtype(np.float32)
        shape = self.first_shape()
        self.shapes[self.input(self.array(shape))] = tuple(shape)

    def grow(self):
        wanted = self.random.choice(self.node_counts)
        while len(self.nodes) < wanted:
            getattr(self, f"add_{self.one_of(self.steps)}")(*self.pick())
        used = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output]
        outputs = [name for name in made if name not in used or self.chance(0.05)]
        sizes = self.random.choice(self.dynamic), self.symbols, self.other_sizes
        return Graph(self.nodes, self.inputs, self.constants, outputs, self.values, *sizes).pruned()

    def pick(self):
        names = list(self.shapes)
        name = names[-1] if self.chance(0.8) else self.random.choice(names)
        self.dtype = self.values[name].dtype
        return name, list(self.shapes[name])

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, names):
        return self.random.choice(names.split())

    def any_type(self):
        name = self.random.choice(_TYPES)
        return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)

    def size(self):
        return self.random.choice(self.sizes)

    def shape_within(self, most_elements, rank):
        shape = [self.size() for _ in range(rank)]
        while math.prod(shape) > most_elements:
            shape[self.axis(shape)] = self.size()
        return shape

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def is_dynamic(self, size):
        return any(size % each == 0 for each in self.symbols)

    def array(self, shape, scale=1):
        if is_float(self.dtype):
            return np.asarray(self.numbers.standard_normal(shape) * scale).astype(self.dtype)
        low = 0 if self.dtype.kind in "bu" else -120
        high = 2 if self.dtype.kind == "b" else self.random.choice((4, 120, 250 + low))
        return np.asarray(self.numbers.integers(max(low, -high), high, shape), self.dtype)

    def input(self, array):
        self.inputs.append(name := f"input{len(self.inputs)}")
        self.values[name] = array
        return name

    def constant(self, array):
        self.constants.append(name := f"constant{len(self.constants)}")
        self.values[name] = np.asarray(array)
        return name

    def scalar(self, value):
        return self.constant(np.asarray(value).astype(self.dtype))

    def given(self, array):
        """An input or a constant."""
        is_input = any(map(self.is_dynamic, array.shape)) or self.chance(0.3)
        return self.input(array) if is_input else self.constant(array)

    def operand(self, shape, scale=1):
        """An earlier tensor of a shape, or else a new input or constant."""
        wanted = tuple(shape), self.dtype
        earlier = [n for n, own in self.shapes.items() if (own, self.values[n].dtype) == wanted]
        if earlier and self.chance(0.6):
            return self.random.choice(earlier)
        return self.given(self.array(shape, scale))

    def partner(self, shape):
        """An operand that broadcasts to a shape."""
        other = [size if self.chance(0.7) else 1 for size in shape]
        return self.operand(other[self.random.choice((0, 0, 1, len(other))) :])

    def node(self, op, inputs, /, results=1, **attributes):
        """The first result's name, unless the node is invalid or its results are unfit."""
        if None in inputs:
            return None
        names = [f"value{len(self.nodes)}{'abc'[at] if at else ''}" for at in range(results)]
        node = helper.make_node(op, inputs, names, names[0], **attributes)
        arrays = self._evaluate(node)
        if arrays is None or not all(map(self._is_fit, arrays)):
            return None
        self.nodes.append(node)
        for name, array in zip(names, arrays, strict=True):
            self.values[name] = array
            if array.ndim:
                self.shapes[name] = array.shape
            if is_float(array.dtype) and (op not in _EXACT or self.rounded & set(inputs)):
                self.rounded.add(name)
        return names[0]

    def jump(self, op, inputs, /, **attributes):
        """A node whose result jumps, so that it can only read what no rounding has touched."""
        return None if self.rounded & set(inputs) else self.node(op, inputs, **attributes)

    def _evaluate(self, node):
        given = {name: self.values[name] for name in node.input if name}
        constants = {name: given.pop(name) for name in list(given) if name in self.constants}
        model = make_model([node], given, node.output, constants)
        try:
            return run_onnxruntime(model, given)
        except ORT_ERRORS as error:
            # ONNX Runtime has no kernels for many types, and takes no bfloat16 arrays.
            if not isinstance(error, ort.NotImplemented | RuntimeError):
                return None
        with suppress(variform.CompileError, variform.InputError):
            return run_reference(model, given)
        return None

    def _is_fit(self, array):
        """Errors stay comparable while values are finite and moderate."""
        if not 0 < array.size <= self.most_elements or array.ndim > 6:
            return False
        limit = _MAX_MAGNITUDE if is_float(array.dtype) else 2**22
        return bool((np.abs(array.astype(np.float64)) <= limit).all())
