"""Random ONNX graphs that are dense in what the graph passes rewrite: views, layouts and joins."""

import math
import random

import numpy as np
from onnx import helper

from tests.support.onnx_models import make_model

# The run-time size of the one dynamic axis. No static size is a multiple of it.
BATCH = 11
_SIZES = (1, 2, 3, 4, 5, 6, 8, 16, 18, 32)
_MAX_ELEMENTS = 20_000


def random_model(seed):
    """A model, and its inputs in order."""
    graph = RandomGraph(seed)
    outputs = graph.grow(graph.random.randint(2, 12))
    symbolic = {
        name: ["batch" if size == BATCH else size for size in array.shape]
        for name, array in graph.inputs.items()
    }
    model = make_model(graph.nodes, graph.inputs, outputs, graph.constants, shapes=symbolic)
    return model, list(graph.inputs.values())


class RandomGraph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.shapes = [], {}, {}, {}
        shape = self.first_shape()
        self.shapes[self.input(shape)] = tuple(shape)

    def grow(self, wanted):
        """Adds nodes until there are enough, and names the outputs."""
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.nodes) < wanted:
            self.random.choice(steps)(*self.pick())
        used = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output]
        return [name for name in made if name not in used or self.random.random() < 0.05]

    def first_shape(self):
        shape = [self.size() for _ in range(self.random.choice((2, 3, 4, 4, 4)))]
        while math.prod(shape) > 2000:
            shape[self.random.randrange(len(shape))] = self.size()
        if self.random.random() < 0.4:
            shape[self.random.choice((0, 0, 1))] = BATCH
        return shape

    def size(self):
        return self.random.choice(_SIZES)

    def pick(self):
        names = list(self.shapes)
        name = names[-1] if self.random.random() < 0.8 else self.random.choice(names)
        return name, list(self.shapes[name])

    def array(self, shape, scale=1):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def input(self, shape, scale=1):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = self.array(shape, scale)
        return name

    def constant(self, array):
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def operand(self, shape, scale=1):
        """An earlier tensor of a shape, a constant or a new input."""
        earlier = [name for name, own in self.shapes.items() if own == tuple(shape)]
        if earlier and self.random.random() < 0.7:
            return self.random.choice(earlier)
        if any(size % BATCH == 0 for size in shape) or self.random.random() < 0.25:
            return self.input(shape, scale)
        return self.constant(self.array(shape, scale))

    def node(self, op, inputs, shape, /, **attributes):
        if math.prod(shape) <= _MAX_ELEMENTS and min(shape, default=1) > 0:
            name = f"value{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
            self.shapes[name] = tuple(shape)

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def add_unary(self, x, shape):
        self.node(self.random.choice(("Relu", "Neg", "Tanh", "Sigmoid", "Abs")), [x], shape)

    def add_binary(self, x, shape):
        other = [size if self.random.random() < 0.8 else 1 for size in shape]
        operands = [x, self.operand(other[self.random.choice((0, 0, 1)) :])]
        self.random.shuffle(operands)
        self.node(self.random.choice(("Add", "Sub", "Mul", "Max")), operands, shape)

    add_another_binary = add_binary

    def add_transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        self.node("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def add_reshape(self, x, shape):
        for _ in range(self.random.randint(1, 2)):
            axis = self.axis(shape)
            if self.random.random() < 0.5 or len(shape) > 4:
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            else:
                factors = [n for n in (1, 2, 3, 4, 16) if shape[axis] % n == 0]
                factor = self.random.choice(factors)
                shape[axis : axis + 1] = self.random.sample([factor, shape[axis] // factor], 2)
        dynamic = [axis for axis, size in enumerate(shape) if size % BATCH == 0][:1]
        sizes = [-1 if axis in dynamic else size for axis, size in enumerate(shape)]
        self.node("Reshape", [x, self.constant(sizes)], shape)

    add_another_reshape = add_reshape

    def add_slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice((1, 1, 1, 2, -1))
        start, stop = sorted(self.random.sample(range(shape[axis] + 1), 2))[
            :: step if step < 0 else 1
        ]
        shape[axis] = len(range(shape[axis])[start:stop:step])
        self.node("Slice", [x, *(self.constant([n]) for n in (start, stop, axis, step))], shape)

    def add_concat(self, x, shape):
        axis, other = self.axis(shape), list(shape)
        other[axis] = self.random.choice((1, 3, shape[axis], shape[axis]))
        parts = self.random.sample([x, self.operand(other)], 2)
        shape[axis] += other[axis]
        self.node("Concat", parts, shape, axis=axis)

    def add_expand(self, x, shape):
        sizes = [3 if size == 1 else 1 for size in shape]
        wide = [max(pair) for pair in zip(sizes, shape, strict=True)]
        self.node("Expand", [x, self.constant(sizes)], wide)

    def add_pad(self, x, shape):
        pads = [self.random.choice((0, 0, 1, 2)) for _ in shape * 2]
        wide = [size + pads[axis] + pads[axis + len(shape)] for axis, size in enumerate(shape)]
        mode = self.random.choice(("constant", "edge"))
        self.node("Pad", [x, self.constant(pads)], wide, mode=mode)

    def add_gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.numbers.integers(-shape[axis], shape[axis], self.random.choice(((), (3,))))
        if len(shape) > 1:
            shape[axis : axis + 1] = indices.shape
            self.node("Gather", [x, self.constant(indices)], shape, axis=axis)

    def add_matmul(self, x, shape):
        if len(shape) > 1:
            batch, width = self.random.choice(([], shape[:-2])), self.size()
            if self.random.random() < 0.8:
                other = self.operand([*batch, shape[-1], width], shape[-1] ** -0.5)
                self.node("MatMul", [x, other], [*shape[:-1], width])
            else:
                other = self.operand([*batch, width, shape[-2]], shape[-2] ** -0.5)
                self.node("MatMul", [other, x], [*shape[:-2], width, shape[-1]])

    def add_reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.randint(1, min(2, len(shape))))
        keep = len(axes) == len(shape) or self.random.random() < 0.6
        left = [1 if a in axes else size for a, size in enumerate(shape) if keep or a not in axes]
        op = self.random.choice(("ReduceMean", "ReduceMax"))
        self.node(op, [x, self.constant(axes)], left, keepdims=int(keep))

    def add_softmax(self, x, shape):
        self.node("Softmax", [x], shape, axis=self.random.choice((-1, self.axis(shape))))

    def add_layer_norm(self, x, shape):
        axis = self.random.choice((len(shape) - 1, self.axis(shape)))
        scale = self.operand(shape[axis:])
        self.node("LayerNormalization", [x, scale], shape, axis=axis, epsilon=0.1)

    def window(self, shape):
        count, width = len(shape) - 2, self.random.choice((1, 3, 3))
        stride, pad = self.random.choice((1, 1, 2)), self.random.choice((0, width // 2))
        spatial = [(size + 2 * pad - width) // stride + 1 for size in shape[2:]]
        attributes = {"kernel_shape": [width] * count, "strides": [stride] * count}
        return spatial, {**attributes, "pads": [pad] * 2 * count}

    def add_conv(self, x, shape):
        if len(shape) in (3, 4) and shape[1] % BATCH:
            spatial, attributes = self.window(shape)
            groups = self.random.choice((1, 1, shape[1], math.gcd(shape[1], 2)))
            channels = groups * (self.size() if groups < 3 else self.random.choice((1, 1, 2)))
            kernel = [channels, shape[1] // groups, *attributes["kernel_shape"]]
            inputs = [
                x,
                self.operand(kernel, math.prod(kernel[1:]) ** -0.5),
                self.operand([channels]),
            ]
            self.node("Conv", inputs, [shape[0], channels, *spatial], group=groups, **attributes)

    add_another_conv = add_conv

    def add_pool(self, x, shape):
        if len(shape) in (3, 4):
            spatial, attributes = self.window(shape)
            op = self.random.choice(("MaxPool", "AveragePool"))
            self.node(op, [x], [*shape[:2], *spatial], **attributes)
