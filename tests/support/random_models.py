"""Seeded random ONNX graphs, with odd sizes and with dimensions that are only known at run time."""

import math
import random
from dataclasses import dataclass, field

import numpy as np
from onnx import helper

from tests.support.onnx_models import make_model

FIXED_SIZES = (1, 2, 3, 5, 8, 16, 17, 24, 33)
SYMBOLS = ("b", "n", "m")
MOST_ELEMENTS = 20_000
# A symbol is at most this.
LARGEST_SYMBOL = 19


@dataclass(frozen=True)
class Derived:
    """A size that follows from the symbols. Equal ones come from the same steps."""

    largest: int
    origin: object = field(default_factory=object)


def largest(size):
    return LARGEST_SYMBOL if size in SYMBOLS else getattr(size, "largest", size)


def count(shape):
    return math.prod(map(largest, shape))


def derived(function, *sizes):
    result = function(*map(largest, sizes))
    return result if all(isinstance(size, int) for size in sizes) else Derived(result)


class RandomModel:
    """Each step adds a few nodes. A shape's entry is a number, a symbol or a `Derived`."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], {}, {}
        self.values = [self.input([self.size() for _ in range(self.rng.randint(2, 4))])]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        wanted = self.rng.randint(3, 8)
        while len(self.values) < wanted:
            name, shape = self.rng.choice([*self.values[-1:] * 3, *self.values])
            if count(shape) <= MOST_ELEMENTS or len(self.values) == 1:
                self.values += filter(None, [self.rng.choice(steps)(name, shape)])
            elif self.rng.random() < 0.2:
                break
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name, _ in self.values[1:] if name not in read or self.chance(0.15)]
        self.model = make_model(
            self.nodes, self.make_inputs(), outputs, self.constants, shapes=self.inputs
        )

    def make_inputs(self):
        sizes = {symbol: self.rng.choice((1, 2, 3, 7, 16, LARGEST_SYMBOL)) for symbol in SYMBOLS}
        return {
            name: self.normal([sizes.get(size, size) for size in shape])
            for name, shape in self.inputs.items()
        }

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def size(self):
        return self.rng.choice(SYMBOLS if self.chance(0.35) else FIXED_SIZES)

    def axis(self, shape):
        return self.rng.randrange(len(shape))

    def normal(self, shape):
        return self.numbers.standard_normal(shape, np.float32)

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape
        return name, shape

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def operand(self, shape, scale=1.0):
        """Weights or an input of some shape; None if the shape can't be declared."""
        if all(isinstance(size, int) for size in shape) and self.chance(0.7):
            return self.constant(self.normal(shape) * np.float32(scale))
        if all(isinstance(size, int) or size in SYMBOLS for size in shape):
            return self.node("Mul", self.input(shape)[0], self.constant(np.float32(scale)))
        return None

    def node(self, op_type, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def step_unary(self, x, shape):
        kinds = ("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Gelu", "LeakyRelu", "HardSwish")
        return self.node(self.rng.choice(kinds), x), shape

    def step_binary(self, x, shape):
        own = [1 if self.chance(0.3) else size for size in shape[self.axis(shape) :]]
        earlier = [name for name, other in self.values if other == shape]
        other = (self.chance() and self.operand(own)) or self.rng.choice(earlier)
        kind = self.rng.choice(("Add", "Sub", "Mul", "Max", "Min"))
        return self.node(kind, *self.rng.sample([x, other], 2)), shape

    def step_mask(self, x, shape):
        gate = self.operand(shape[self.axis(shape) :])
        zero = self.constant(np.float32(0))
        return gate and (self.node("Where", self.node("Less", gate, zero), x, zero), shape)

    def step_matmul(self, x, shape):
        batch, columns = shape[self.axis(shape) : -2] if self.chance() else [], self.size()
        other = self.operand([*batch, shape[-1], columns], count(shape[-1:]) ** -0.5)
        return other and (self.node("MatMul", x, other), [*shape[:-1], columns])

    def step_attention(self, x, shape):
        if len(shape) < 2 or count([*shape, shape[-2]]) > 50 * MOST_ELEMENTS:
            return None
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        bounded = self.node("Tanh", x)
        scores = self.node("MatMul", bounded, self.node("Transpose", bounded, perm=order))
        return self.node("MatMul", self.node("Softmax", scores), x), shape

    def step_window(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        kernel = [self.rng.choice((1, 3)) for _ in shape[2:]]
        strides = [self.rng.choice((1, 1, 2)) for _ in kernel]
        options = {"kernel_shape": kernel, "strides": strides, "pads": [k // 2 for k in kernel] * 2}
        sizes = [
            derived(lambda n: (n + 1) // 2, n) if s == 2 else n
            for n, s in zip(shape[2:], strides, strict=True)
        ]
        if not isinstance(shape[1], int) or self.chance(0.3):
            pooled = self.node(self.rng.choice(("MaxPool", "AveragePool")), x, **options)
            return pooled, [*shape[:2], *sizes]
        groups = self.rng.choice((1, 1, shape[1]))
        features = groups * self.rng.choice(FIXED_SIZES if groups == 1 else (1, 2))
        weights = [features, shape[1] // groups, *kernel]
        operands = self.operand(weights, count(weights[1:]) ** -0.5), self.operand([features])
        return self.node("Conv", x, *operands, group=groups, **options), [
            shape[0],
            features,
            *sizes,
        ]

    def step_reduce(self, x, shape):
        axis, keeps = self.axis(shape), self.chance() or len(shape) == 1
        kind = self.rng.choice(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"))
        result = self.node(kind, x, self.constant([axis]), keepdims=keeps)
        return result, [*shape[:axis], *[1] * keeps, *shape[axis + 1 :]]

    def step_softmax(self, x, shape):
        return self.node(
            self.rng.choice(("Softmax", "LogSoftmax")), x, axis=self.axis(shape)
        ), shape

    def step_layer_norm(self, x, shape):
        scale = self.operand(shape[-1:])
        return scale and (self.node("LayerNormalization", x, scale, epsilon=0.1), shape)

    def step_transpose(self, x, shape):
        order = self.rng.sample(range(len(shape)), len(shape))
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def step_merge_axes(self, x, shape):
        axis = self.axis(shape)
        if axis == len(shape) - 1:
            return None
        parts = self.node("Shape", x, end=axis), self.node("Shape", x, start=axis + 2)
        target = self.node("Concat", parts[0], self.constant([-1]), parts[1], axis=0)
        merged = derived(int.__mul__, *shape[axis : axis + 2])
        return self.node("Reshape", x, target), [*shape[:axis], merged, *shape[axis + 2 :]]

    def step_split_axis(self, x, shape):
        factors = [f for f in (1, 2, 3, 8) if isinstance(shape[-1], int) and not shape[-1] % f]
        if not factors or len(shape) > 4:
            return None
        parts = [factor := self.rng.choice(factors), shape[-1] // factor]
        target = self.constant([0] * (len(shape) - 1) + parts)
        return self.node("Reshape", x, target), [*shape[:-1], *parts]

    def step_slice(self, x, shape):
        axis = self.axis(shape)
        start, end, step = self.rng.choice([(0, 2, 1), (-3, 99, 1), (0, 99, 2), (-1, -99, -1)])
        size = derived(lambda n: len(range(n)[start:end:step]), shape[axis])
        bounds = (self.constant([number]) for number in (start, end, axis, step))
        return self.node("Slice", x, *bounds), [*shape[:axis], size, *shape[axis + 1 :]]

    def step_concat(self, x, shape):
        axis = self.axis(shape)
        other = self.rng.choice([name for name, own in self.values if own == shape])
        doubled = [*shape[:axis], derived(lambda n: 2 * n, shape[axis]), *shape[axis + 1 :]]
        return self.node("Concat", x, other, axis=axis), doubled

    def step_pad(self, x, shape):
        axis, pads = self.axis(shape), [self.rng.randint(0, 2), self.rng.randint(0, 2)]
        mode = self.rng.choice(("constant", "edge"))
        padded = self.node("Pad", x, self.constant(pads), "", self.constant([axis]), mode=mode)
        return padded, [*shape[:axis], derived(sum(pads).__add__, shape[axis]), *shape[axis + 1 :]]

    def step_gather(self, x, shape):
        axis = self.axis(shape)
        reach = shape[axis] if isinstance(shape[axis], int) else 1
        indices = self.numbers.integers(-reach, reach, self.rng.choice(FIXED_SIZES))
        gathered = self.node("Gather", x, self.constant(indices), axis=axis)
        return gathered, [*shape[:axis], indices.size, *shape[axis + 1 :]]

    def step_running_total(self, x, shape):
        return self.node("CumSum", x, self.constant(self.axis(shape))), shape
