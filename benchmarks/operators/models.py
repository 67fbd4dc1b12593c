"""Small models, written as lines of ONNX's text format and the arrays that they read."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper, parser, shape_inference

GROWTH = 10


@dataclass(frozen=True)
class Tensor:
    """`fill` takes a generator, the shape and the case's sizes. A named dimension is a size."""

    shape: tuple
    fill: Callable
    constant: bool = False


def floats(*shape, low=None, high=None, dtype="f4"):
    """Normal, or uniform between bounds."""

    def fill(random, shape, sizes):
        if low is None:
            return random.standard_normal(shape, np.float32).astype(dtype)
        return random.uniform(low, high, shape).astype(dtype)

    return Tensor(shape, fill)


def integers(*shape, high, low=0, dtype="i8"):
    def fill(random, shape, sizes):
        return random.integers(low, sizes.get(high, high), shape).astype(dtype)

    return Tensor(shape, fill)


def flags(*shape):
    return Tensor(shape, lambda random, shape, sizes: random.random(shape) < 0.5)


def permutation(*shape):
    return Tensor(
        shape, lambda random, shape, sizes: random.permutation(np.prod(shape)).reshape(shape)
    )


def given(value, dtype="i8"):
    """An input whose value the compiler doesn't see."""
    array = np.array(value, dtype)
    return Tensor(array.shape, lambda random, shape, sizes: array)


def size(name):
    """An input that holds one of the case's sizes."""
    return Tensor((), lambda random, shape, sizes: np.array(sizes[name], "i8"))


def constant(tensor):
    return replace(tensor, constant=True)


def weights(*shape):
    return constant(floats(*shape, low=-0.1, high=0.1))


class Case:
    """The outputs are the values named y, y1, y2 and so on.

    An int among the keywords is a size, and `n` is the one that grows. Other values that aren't
    a `Tensor` are constants.
    """

    def __init__(self, name, text, *, tolerance=1e-4, opset=21, **values):
        self.name, self.text, self.tolerance, self.opset = name, text, tolerance, opset
        self.sizes = {key: value for key, value in values.items() if type(value) is int}
        self.values = {key: value for key, value in values.items() if key not in self.sizes}

    def build(self, large, symbolic):
        """The model and its inputs."""
        sizes = self.sizes | {"n": self.sizes["n"] * (GROWTH if large else 1)}
        imports = f'"" : {self.opset}, "com.microsoft" : 1'
        model = parser.parse_model(
            f"<ir_version: 10, opset_import: [{imports}]> case () => () {{ {self.text} }}"
        )
        graph, inputs = model.graph, {}
        for seed, (name, value) in enumerate(self.values.items()):
            if not isinstance(value, Tensor):
                graph.initializer.append(numpy_helper.from_array(_array(value), name))
                continue
            shape = tuple(sizes.get(each, each) for each in value.shape)
            array = np.asarray(value.fill(np.random.default_rng(seed), shape, sizes))
            if value.constant:
                graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            inputs[name] = array
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            declared = value.shape if symbolic else shape
            graph.input.append(helper.make_tensor_value_info(name, kind, declared))
        for name in (name for node in graph.node for name in node.output):
            if re.fullmatch(r"y\d*", name):
                graph.output.add().name = name
        return shape_inference.infer_shapes(model), inputs


def _array(value):
    """Python's floats stand for `float32`."""
    array = np.asarray(value)
    return array.astype("f4") if array.dtype == "f8" and not hasattr(value, "dtype") else array
