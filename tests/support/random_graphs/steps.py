"""The steps that a graph grows by. Each `add_` method puts a few nodes after the tensor `x`."""

import math
import operator

import numpy as np
import onnx.parser
from onnx import helper

from tests.support.random_graphs.graph import is_float
from tests.support.random_graphs.growing import GrowingGraph

# The size that stands for the dynamic batch in every mix.
BATCH = 11
_UPDATES = (
    "{0} = Max(v, u)",
    "{0} = Sub(u, v)",
    "{0} = Identity(u)",
    "{0}0 = Gather(u, row) {0} = ScatterND(v, rows, {0}0)",
    "{0}0 = Slice(v, row, one) {0}1 = Slice(u, one, end) {0} = Concat<axis=0>({0}1, {0}0)",
)
_LOOP = """body (int64 turn, bool on, v, u) => (go, {carried}, each) {{
    go = Identity(on)  zero = Constant<value_int=0>()  is_first = Equal(turn, zero)
    row = Constant<value_ints=[0]>()  rows = Unsqueeze(row, row)
    one = Constant<value_ints=[1]>()  end = Constant<value_ints=[999999]>()
    w = If(is_first) <then_branch = a () => (p) {{ {first} }},
                      else_branch = b () => (q) {{ {second} }}>
    w2 = Identity(w)  each = Min(w, v)
}}"""


class Steps(GrowingGraph):
    def add_unary(self, x, shape):
        self.node(self.one_of("Relu Neg Tanh Sigmoid Abs"), [x])

    def add_binary(self, x, shape):
        other = [size if self.chance(0.8) else 1 for size in shape]
        operands = [x, self.operand(other[self.random.choice((0, 0, 1)) :])]
        self.random.shuffle(operands)
        self.node(self.one_of("Add Sub Mul Max"), operands)

    def add_minimum(self, x, shape):
        self.node("Min", self.random.sample([x, self.partner(shape)], 2))

    def add_mask(self, x, shape):
        gate, zero = self.given(self.array(shape[self.axis(shape) :])), self.scalar(0)
        self.node("Where", [self.node("Less", [gate, zero]), x, zero])

    def add_transpose(self, x, shape):
        self.node("Transpose", [x], perm=self.random.sample(range(len(shape)), len(shape)))

    def add_reshape(self, x, shape):
        for _ in range(self.random.randint(1, 2)):
            axis = self.axis(shape)
            if self.chance(0.5) or len(shape) > 4:
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            else:
                factor = self.random.choice([n for n in (1, 2, 3, 4, 16) if shape[axis] % n == 0])
                shape[axis : axis + 1] = self.random.sample([factor, shape[axis] // factor], 2)
        dynamic = [axis for axis, size in enumerate(shape) if size % BATCH == 0][:1]
        sizes = [-1 if axis in dynamic else size for axis, size in enumerate(shape)]
        self.node("Reshape", [x, self.constant(sizes)])

    def add_split_axis(self, x, shape):
        """Splits the last axis, and copies the other sizes with zeros."""
        if not self.is_dynamic(shape[-1]):
            factor = self.random.choice([n for n in (1, 2, 3, 8) if shape[-1] % n == 0])
            sizes = [0] * (len(shape) - 1) + [factor, shape[-1] // factor]
            self.node("Reshape", [x, self.constant(sizes)])

    def add_slice(self, x, shape):
        axis, step = self.axis(shape), self.random.choice((1, 1, 1, 2, -1))
        bounds = sorted(self.random.sample(range(shape[axis] + 1), 2), reverse=step < 0)
        self.node("Slice", [x, *(self.constant([n]) for n in (*bounds, axis, step))])

    def add_concat(self, x, shape):
        axis = self.axis(shape)
        shape[axis] = self.random.choice((1, 3, shape[axis], shape[axis]))
        self.node("Concat", self.random.sample([x, self.operand(shape)], 2), axis=axis)

    def add_expand(self, x, shape):
        self.node("Expand", [x, self.constant([3 if size == 1 else 1 for size in shape])])

    def add_pad(self, x, shape):
        pads = [self.random.choice((0, 0, 1, 2)) for _ in shape * 2]
        self.node("Pad", [x, self.constant(pads)], mode=self.one_of("constant edge"))

    def add_axis_pad(self, x, shape):
        pads, axes = (
            self.constant(self.numbers.integers(0, 3, 2)),
            self.constant([self.axis(shape)]),
        )
        self.node("Pad", [x, pads, "", axes], mode=self.one_of("constant edge"))

    def add_gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.numbers.integers(-shape[axis], shape[axis], self.random.choice(((), (3,))))
        if len(shape) > 1:
            self.node("Gather", [x, self.constant(indices)], axis=axis)

    def add_edge_gather(self, x, shape):
        """Of a dynamic axis, it reads only the first and the last element."""
        axis = self.axis(shape)
        reach = 1 if self.is_dynamic(shape[axis]) else shape[axis]
        indices = self.numbers.integers(-reach, reach, self.size())
        self.node("Gather", [x, self.given(indices)], axis=axis)

    def add_matmul(self, x, shape):
        if len(shape) > 1:
            batch, width = self.random.choice(([], shape[:-2])), self.size()
            if self.chance(0.8):
                self.node(
                    "MatMul", [x, self.operand([*batch, shape[-1], width], shape[-1] ** -0.5)]
                )
            else:
                self.node(
                    "MatMul", [self.operand([*batch, width, shape[-2]], shape[-2] ** -0.5), x]
                )

    def add_broadcast_matmul(self, x, shape):
        """`x` may be a vector. The other factor has some of its batch, and may be computed."""
        batch, scale = shape[self.axis(shape) : -2], shape[-1] ** -0.5
        sizes = [*batch, shape[-1], self.size()]
        if self.chance(0.5):
            other = self.operand(sizes, scale)
        else:
            other = self.node("Mul", [self.input(self.array(sizes)), self.scalar(scale)])
        self.node("MatMul", [x, other])

    def add_self_attention(self, x, shape):
        if (rank := len(shape)) > 1:
            bounded = self.node("Tanh", [x])
            keys = self.node("Transpose", [bounded], perm=[*range(rank - 2), rank - 1, rank - 2])
            self.node("MatMul", [self.node("Softmax", [self.node("MatMul", [bounded, keys])]), x])

    def add_reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.randint(1, min(2, len(shape))))
        keep = len(axes) == len(shape) or self.chance(0.6)
        op = self.one_of("ReduceMean ReduceMax")
        self.node(op, [x, self.constant(axes)], keepdims=int(keep))

    def add_softmax(self, x, shape):
        self.node("Softmax", [x], axis=self.random.choice((-1, self.axis(shape))))

    def add_log_softmax(self, x, shape):
        self.node("LogSoftmax", [x], axis=self.axis(shape))

    def add_layer_norm(self, x, shape):
        axis = self.random.choice((len(shape) - 1, self.axis(shape)))
        self.node("LayerNormalization", [x, self.operand(shape[axis:])], axis=axis, epsilon=0.1)

    def square_window(self, shape):
        count, width = len(shape) - 2, self.random.choice((1, 3, 3))
        stride, pad = self.random.choice((1, 1, 2)), self.random.choice((0, width // 2))
        window = {"kernel_shape": [width] * count, "strides": [stride] * count}
        return {**window, "pads": [pad] * 2 * count}

    def convolve(self, x, shape, window):
        groups = self.random.choice((1, 1, shape[1], math.gcd(shape[1], 2)))
        channels = groups * (self.size() if groups < 3 else self.random.choice((1, 1, 2)))
        kernel = [channels, shape[1] // groups, *window["kernel_shape"]]
        operands = self.operand(kernel, math.prod(kernel[1:]) ** -0.5), self.operand([channels])
        if _fits(window, shape):
            self.node("Conv", [x, *operands], group=groups, **window)

    def pool(self, x, shape, window):
        op = self.one_of("MaxPool AveragePool")
        if _fits(window, shape):
            self.node(op, [x], **window)

    def add_conv(self, x, shape):
        if len(shape) in (3, 4) and shape[1] % BATCH:
            self.convolve(x, shape, self.square_window(shape))

    def add_pool(self, x, shape):
        if len(shape) in (3, 4):
            self.pool(x, shape, self.square_window(shape))

    def add_grouped_window(self, x, shape):
        """Each axis has its own width and stride, and padding that makes it fit any size."""
        if len(shape) in (3, 4):
            widths = [self.random.choice((1, 3)) for _ in shape[2:]]
            strides = [self.random.choice((1, 1, 2)) for _ in widths]
            pads = [width // 2 for width in widths * 2]
            add = self.pool if self.is_dynamic(shape[1]) or self.chance(0.3) else self.convolve
            add(x, shape, {"kernel_shape": widths, "strides": strides, "pads": pads})

    def add_activation(self, x, shape):
        ops = """Celu Cos Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Sin Softplus
            Softsign Atan Asinh Identity"""
        self.node(self.one_of(ops), [x])

    def add_positive(self, x, shape):
        positive = self.node("Add", [self.node("Abs", [x]), self.scalar(1)])
        op = self.one_of("Sqrt Log Reciprocal Div Pow")
        if op == "Pow":
            self.node(op, [positive, self.scalar(self.random.choice((2, 3, 0.5, 1.3)))])
        else:
            self.node(op, [x, positive] if op == "Div" else [positive])

    def add_rounding(self, x, shape):
        self.jump(self.one_of("Floor Ceil Round Sign Not BitwiseNot"), [x])

    def add_integer(self, x, shape):
        if self.dtype.kind == "b":
            self.node(self.one_of("And Or Xor"), [x, self.partner(shape)])
        elif self.dtype.kind in "iu":
            op = self.one_of("BitwiseAnd BitwiseOr BitwiseXor BitShift Mod Div Min")
            small = self.given(self.numbers.integers(1, 8, shape[-1:]).astype(self.dtype))
            options = {"direction": self.one_of("LEFT RIGHT")} if op == "BitShift" else {}
            self.node(op, [x, self.partner(shape) if "wise" in op else small], **options)

    def add_comparison(self, x, shape):
        op = self.one_of("Equal Less Greater LessOrEqual GreaterOrEqual")
        condition = self.jump(op, [x, self.partner(shape)])
        if self.chance(0.6):
            self.node("Where", [condition, *self.random.sample([x, self.partner(shape)], 2)])

    def add_clip(self, x, shape):
        self.node("Clip", [x, self.random.choice(("", self.scalar(0))), self.scalar(2)])

    def add_cast(self, x, shape):
        target = self.any_type()
        code = helper.np_dtype_to_tensor_dtype(target)
        if is_float(target):
            self.node("Cast", [x], to=code)
        elif is_float(self.dtype) and target.kind == "u":
            self.jump("Cast", [self.node("Abs", [x])], to=code)
        else:
            self.jump("Cast", [x], to=code)

    def add_other_reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.randint(1, len(shape)))
        ops = "Sum Sum Min Max L1 SumSquare" + " L2 LogSumExp Mean" * is_float(self.dtype)
        keep = self.random.randrange(2)
        self.node(f"Reduce{self.one_of(ops)}", [x, self.constant(axes)], keepdims=keep)

    def add_search(self, x, shape):
        axis, flag = self.axis(shape), self.random.randrange(2)
        if self.chance(0.3):
            count = self.constant([self.random.randint(1, shape[axis])])
            self.jump("TopK", [x, count], results=2, axis=axis, largest=flag)
        else:
            options = {"keepdims": self.random.randrange(2), "select_last_index": flag}
            self.jump(self.one_of("ArgMax ArgMin"), [x], axis=axis, **options)

    def add_running_sum(self, x, shape):
        flags = {name: self.random.randrange(2) for name in ("exclusive", "reverse")}
        self.node("CumSum", [x, self.constant(self.axis(shape))], **flags)

    def add_normalization(self, x, shape):
        op = self.one_of("BatchNormalization InstanceNormalization LogSoftmax GlobalAveragePool")
        if op == "LogSoftmax":
            self.add_log_softmax(x, shape)
        elif len(shape) > 2 and op == "GlobalAveragePool":
            self.node(op, [x])
        elif len(shape) > 2:
            parts = [self.array(shape[1:2]) for _ in range(4 if op[0] == "B" else 2)]
            self.node(op, [x, *map(self.given, (*parts[:3], *map(abs, parts[3:])))], epsilon=0.3)

    def add_rearrangement(self, x, shape):
        axis = self.axis(shape)
        match self.one_of("Flatten Unsqueeze Squeeze Tile Split Trilu Pad Blocks"):
            case "Flatten":
                self.node("Flatten", [x], axis=axis)
            case "Unsqueeze" | "Squeeze" as op:
                self.node(op, [x, self.constant([axis])])
            case "Tile":
                self.node("Tile", [x, self.constant(self.numbers.integers(1, 3, len(shape)))])
            case "Split":
                self.node("Split", [x], results=2, axis=axis, num_outputs=2)
            case "Trilu":
                diagonal = self.constant(self.random.randint(-2, 2))
                self.node("Trilu", [x, diagonal], upper=self.random.randrange(2))
            case "Pad" if shape[axis] > 2:
                pads, axes = self.constant(self.numbers.integers(0, 3, 2)), self.constant([axis])
                self.node("Pad", [x, pads, "", axes], mode=self.one_of("reflect wrap"))
            case "Blocks":
                self.node(self.one_of("DepthToSpace SpaceToDepth"), [x], blocksize=2)

    def add_open_slice(self, x, shape):
        step = self.random.choice((1, 1, 2, 3, -1, -2))
        start, stop = self.random.choice((0, 1, -3, -1)), self.random.choice((2**62, -1, 9))
        bounds = (start, stop) if step > 0 else (stop, -(2**62) if start else 0)
        self.node("Slice", [x, *(self.constant([n]) for n in (*bounds, self.axis(shape), step))])

    def add_shape_arithmetic(self, x, shape):
        """Merges two axes, with the new shape computed in the graph as exporters do it."""
        axis = self.axis(shape)
        parts = [self.node("Shape", [x], end=axis)] if axis else []
        parts += [self.constant([-1])]
        parts += [self.node("Shape", [x], start=axis + 2)] if axis + 2 < len(shape) else []
        self.node("Reshape", [x, self.node("Concat", parts, axis=0)])

    def add_lookup(self, x, shape):
        axis, op = self.axis(shape), self.one_of("Gather GatherElements GatherND ScatterND")
        if op == "Gather":
            indices = self.numbers.integers(-shape[axis], shape[axis], (self.size(),))
            self.node(op, [x, self.given(indices.astype(self.one_of("int32 int64")))], axis=axis)
        elif op == "GatherElements":
            self.node(op, [x, self.given(self.numbers.integers(0, shape[axis], shape))], axis=axis)
        else:
            rows = self.numbers.permutation(shape[0])[: self.size(), None]
            updates = [self.operand([len(rows), *shape[1:]])] if op == "ScatterND" else []
            self.node(op, [x, self.given(rows), *updates])

    def add_compress(self, x, shape):
        axis = self.axis(shape)
        self.node("Compress", [x, self.given(self.numbers.random(shape[axis]) < 0.6)], axis=axis)

    def add_gemm(self, x, shape):
        if len(shape) == 2:
            flip_a, flip_b, width = self.random.randrange(2), self.random.randrange(2), self.size()
            depth = shape[1 - flip_a]
            b = self.operand([depth, width][:: -1 if flip_b else 1], depth**-0.5)
            c = self.operand(self.random.choice(([width], [shape[flip_a], 1], [])))
            self.node("Gemm", [x, b, c], transA=flip_a, transB=flip_b, beta=0.5)

    def add_byte_product(self, x, shape):
        if self.dtype.name in ("uint8", "int8") and len(shape) > 1:
            # ONNX Runtime's products saturate with larger weights.
            weights = self.numbers.integers(-60, 60, (shape[-1], self.size()), np.int8)
            zeros = [self.given(self.array(())), self.given(np.asarray(weights[0, 0] // 20))]
            self.node("MatMulInteger", [x, self.given(weights), *zeros[: self.random.randrange(3)]])

    def add_quantization(self, x, shape):
        scale = self.constant(np.float32(self.random.choice((1 / 16, 1 / 64))))
        if self.dtype.name in ("uint8", "int8"):
            self.node("DequantizeLinear", [x, scale, self.scalar(3)])
        elif self.dtype.name == "float32":
            zero = self.constant(np.asarray(5, self.one_of("uint8 int8")))
            self.jump("QuantizeLinear", [x, scale, zero])

    def add_attention(self, x, shape):
        if len(shape) > 2 and is_float(self.dtype):
            keys = self.random.choice((shape[-2], self.size()))
            scores = self.node("MatMul", [x, self.operand([*shape[:-2], shape[-1], keys], 0.3)])
            if self.chance(0.5):
                scores = self.node("Add", [scores, self.partner([*shape[:-1], keys])])
            weights = self.node("Softmax", [scores], axis=-1)
            self.node("MatMul", [weights, self.operand([*shape[:-2], keys, self.size()])])

    def uneven_window(self, shape):
        def each(*choices):
            return [self.random.choice(choices) for _ in shape[2:]]

        widths = each(1, 2, 3, 3, 5)
        pads = [self.random.randrange(width) for width in widths * 2]
        steps = {"strides": each(1, 1, 2, 3), "dilations": each(1, 1, 1, 2)}
        return {"kernel_shape": widths, "pads": pads, **steps}

    def add_uneven_conv(self, x, shape):
        if len(shape) > 2:
            window, op = self.uneven_window(shape), self.one_of("Conv Conv ConvTranspose")
            channels = [self.size(), shape[1]][:: 1 if op == "Conv" else -1]
            scale = (shape[1] * math.prod(window["kernel_shape"])) ** -0.5
            self.node(op, [x, self.operand([*channels, *window["kernel_shape"]], scale)], **window)

    def add_uneven_pool(self, x, shape):
        if len(shape) > 2 and is_float(self.dtype):
            window = self.uneven_window(shape) | {"ceil_mode": self.random.randrange(2)}
            del window["dilations"]
            # ONNX Runtime accepts a window that is larger than the input, where the spec has none.
            if any(map(operator.gt, window["kernel_shape"], shape[2:])):
                return
            if self.chance(0.5):
                self.node("MaxPool", [x], **window)
            else:
                self.node("AveragePool", [x], count_include_pad=self.random.randrange(2), **window)

    def add_wide_layer(self, x, shape):
        if is_float(self.dtype):
            if len(shape) == 4 and shape[1] < 100:
                kernel = self.given(self.array([self.size() % 100, shape[1], 3, 3], 0.05))
                self.node("Conv", [x, kernel], pads=[self.random.randrange(2)] * 4)
            else:
                self.node("MatMul", [x, self.given(self.array([shape[-1], self.size()], 0.05))])

    def add_loop(self, x, shape):
        """Two tensors take turns, so an update in place must not reach the other."""
        first, second = (self.random.choice(_UPDATES).format(name) for name in "pq")
        carried = self.random.choice(("w, v", "w, u", "u, w", "w, w2"))
        body = onnx.parser.parse_graph(_LOOP.format(first=first, second=second, carried=carried))
        count = self.given(np.asarray(self.random.randint(1, 3)))
        self.node("Loop", [count, "", x, self.operand(shape)], results=3, body=body)

    def add_resize(self, x, shape):
        if len(shape) == 4 and is_float(self.dtype):
            scales = np.float32([1, 1, *(self.random.choice((1, 2, 2, 0.5)) for _ in "hw")])
            self.node("Resize", [x, "", self.constant(scales)], mode=self.one_of("nearest linear"))


def _fits(window, shape):
    """Whether each padded axis is as long as the window. The padding is the same on both sides."""
    axes = zip(shape[2:], window["pads"], window["kernel_shape"], strict=False)
    return all(size + 2 * pad >= width for size, pad, width in axes)
