"""Random graphs of many operators and types, with odd and dynamic sizes.

Each node is evaluated as it is added, which gives its shape and shows whether it is valid.
"""

import math
import operator
from contextlib import suppress
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx.parser
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort

import variform
from tests.support.graph_fuzzer import BATCH, RandomGraph
from tests.support.onnx_models import make_model, run_onnxruntime, run_reference, value_info

LENGTH = 13
SYMBOLS = {BATCH: "batch", LENGTH: "length"}
ORT_ERRORS = (ort.Fail, ort.InvalidArgument, ort.InvalidGraph, ort.RuntimeException, RuntimeError)
ORT_ERRORS += (ort.NotImplemented,)

_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 37, 48, 64, 70)
_FLOATS = ("float32",) * 9 + ("float16", "float16", "float64", "bfloat16")
_INTEGERS = ("int8", "int16", "int32", "int32", "int64", "int64")
_INTEGERS += ("uint8", "uint8", "uint16", "uint32", "uint64")
_TYPES = (*_FLOATS, *_FLOATS, *_INTEGERS, "bool", "bool")
# Enough for Winograd convolution, cache blocks and several threads.
_LARGE_SIZES = (16, 32, 40, 48, 64, 67, 96, 130, 257, 520)
_MAX_ELEMENTS = 12_000
_MAX_LARGE_ELEMENTS = 150_000
_MAX_MAGNITUDE = 200
# These round nothing, so a comparison of their results can't go either way.
_EXACT = """Abs Ceil Clip Compress Concat DepthToSpace Expand Flatten Floor Gather GatherElements
    GatherND Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round ScatterND Sign
    Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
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


class Graph(NamedTuple):
    """`values` has every tensor, for the sizes that the graph was made with."""

    nodes: list
    inputs: list[str]
    constants: list[str]
    outputs: list[str]
    values: dict[str, np.ndarray]
    dynamic: str

    def model(self):
        inputs, constants = (
            {name: self.values[name] for name in names} for names in (self.inputs, self.constants)
        )
        shapes = {name: self.dimensions(name) for name in inputs}
        model = make_model(self.nodes, inputs, self.outputs, constants, shapes=shapes)
        # Where the length of index tuples is dynamic, only a declaration gives the result's rank.
        for name in (node.output[0] for node in self.nodes if node.op_type == "GatherND"):
            result = self.values[name]
            model.graph.value_info.append(value_info(name, result, [None] * result.ndim))
        return model

    def dimensions(self, name):
        sizes = self.values[name].shape
        if self.dynamic == "all":
            return [f"{name}_{axis}" for axis in range(len(sizes))]
        return [SYMBOLS.get(size, size) if self.dynamic == "some" else size for size in sizes]


def random_graph(seed):
    graph = _TypedGraph(seed)
    outputs = graph.grow(graph.random.choice((1, 2, 2, 3, 3, 4, 5, 6, 8)))
    dynamic = graph.random.choice(("none", "none", "some", "some", "some", "all"))
    return prune(
        Graph(graph.nodes, [*graph.inputs], [*graph.constants], outputs, graph.values, dynamic)
    )


def prune(graph):
    """Drops what no output needs. A tensor whose node is gone becomes an input."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if needed & set(node.output):
            nodes.insert(0, node)
            needed |= set(node.input) - {""}
    constants = [name for name in graph.constants if name in needed]
    inputs = sorted(needed - {name for node in nodes for name in node.output} - set(constants))
    return graph._replace(nodes=nodes, inputs=inputs, constants=constants)


def is_float(dtype):
    return "float" in dtype.name


class _TypedGraph(RandomGraph):
    """`dtype` is that of the tensor that the next node starts from."""

    def __init__(self, seed):
        self.values, self.rounded, self.dtype = {}, set(), None
        self.sizes, self.most_elements = _SIZES, _MAX_ELEMENTS
        super().__init__(seed)

    def first_shape(self):
        if self.random.random() < 0.2:
            return self.large_shape()
        self.dtype = self.any_type()
        shape = [self.size() for _ in range(self.random.choice((1, 2, 2, 3, 3, 4, 4, 4, 5)))]
        for size in SYMBOLS:
            if self.random.random() < 0.6:
                shape[self.axis(shape)] = size
        while math.prod(shape) > 4000:
            shape[self.axis(shape)] = self.random.choice((1, 2, 3))
        return shape

    def large_shape(self):
        self.dtype = np.dtype(self.one_of("float32 float32 float32 float32 float16 uint8"))
        self.sizes, self.most_elements = _LARGE_SIZES, _MAX_LARGE_ELEMENTS
        small = self.random.choice((1, 2, BATCH))
        if self.random.random() < 0.5:
            return [small, self.random.choice((LENGTH, 37, 70)), self.size()][small == 1 :]
        sides = [self.random.choice((LENGTH, 7, 12, 14, 17)) for _ in "hw"]
        return [small, self.random.choice(_LARGE_SIZES[:6]), *sides]

    def any_type(self):
        name = self.random.choice(_TYPES)
        return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)

    def size(self):
        return self.random.choice(self.sizes)

    def pick(self):
        name, shape = super().pick()
        self.dtype = self.values[name].dtype
        return name, shape

    def array(self, shape, scale=1):
        if is_float(self.dtype):
            return np.asarray(self.numbers.standard_normal(shape) * scale).astype(self.dtype)
        low = 0 if self.dtype.kind in "bu" else -120
        high = 2 if self.dtype.kind == "b" else self.random.choice((4, 120, 250 + low))
        return np.asarray(self.numbers.integers(max(low, -high), high, shape), self.dtype)

    def given(self, array):
        """An input or a constant."""
        if any(map(self.is_dynamic, array.shape)) or self.random.random() < 0.3:
            name = f"input{len(self.inputs)}"
            self.inputs[name] = self.values[name] = array
            return name
        return self.constant(array)

    def input(self, shape, scale=1):
        name = super().input(shape, scale)
        self.values[name] = self.inputs[name]
        return name

    def constant(self, array):
        name = super().constant(array)
        self.values[name] = self.constants[name]
        return name

    def operand(self, shape, scale=1):
        wanted = tuple(shape), self.dtype
        earlier = [n for n, own in self.shapes.items() if (own, self.values[n].dtype) == wanted]
        if earlier and self.random.random() < 0.6:
            return self.random.choice(earlier)
        return self.given(self.array(shape, scale))

    def is_dynamic(self, size):
        return any(size % each == 0 for each in SYMBOLS)

    def node(self, op, inputs, shape=None, /, results=1, **attributes):
        """The first result's name, unless the node is invalid or its results are unfit."""
        if None in inputs or (shape is not None and min(shape, default=1) <= 0):
            return None
        names = [f"value{len(self.nodes)}{'abc'[at] if at else ''}" for at in range(results)]
        node = helper.make_node(op, inputs, names, names[0], **attributes)
        arrays = self.evaluate(node)
        if arrays is None or not all(_is_fit(array, self.most_elements) for array in arrays):
            return None
        self.nodes.append(node)
        for name, array in zip(names, arrays, strict=True):
            self.values[name] = array
            if array.ndim:
                self.shapes[name] = array.shape
            if is_float(array.dtype) and (op not in _EXACT or self.rounded & set(inputs)):
                self.rounded.add(name)
        return names[0]

    def evaluate(self, node):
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

    def step(self, op, inputs, /, **attributes):
        """A node whose result jumps, so that it can only read what no rounding has touched."""
        return None if self.rounded & set(inputs) else self.node(op, inputs, **attributes)

    def one_of(self, names):
        return self.random.choice(names.split())

    def scalar(self, value):
        return self.constant(np.asarray(value).astype(self.dtype))

    def partner(self, shape):
        other = [size if self.random.random() < 0.7 else 1 for size in shape]
        return self.operand(other[self.random.choice((0, 0, 1, len(other))) :])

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
        self.step(self.one_of("Floor Ceil Round Sign Not BitwiseNot"), [x])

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
        condition = self.step(op, [x, self.partner(shape)])
        if self.random.random() < 0.6:
            self.node("Where", [condition, *self.random.sample([x, self.partner(shape)], 2)])

    def add_clip(self, x, shape):
        self.node("Clip", [x, self.random.choice(("", self.scalar(0))), self.scalar(2)])

    def add_cast(self, x, shape):
        target = self.any_type()
        code = helper.np_dtype_to_tensor_dtype(target)
        if is_float(target):
            self.node("Cast", [x], to=code)
        elif is_float(self.dtype) and target.kind == "u":
            self.step("Cast", [self.node("Abs", [x])], to=code)
        else:
            self.step("Cast", [x], to=code)

    add_another_cast = add_cast

    def add_other_reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.randint(1, len(shape)))
        ops = "Sum Sum Min Max L1 SumSquare" + " L2 LogSumExp Mean" * is_float(self.dtype)
        keep = self.random.randrange(2)
        self.node(f"Reduce{self.one_of(ops)}", [x, self.constant(axes)], keepdims=keep)

    def add_search(self, x, shape):
        axis, flag = self.axis(shape), self.random.randrange(2)
        if self.random.random() < 0.3:
            count = self.constant([self.random.randint(1, shape[axis])])
            self.step("TopK", [x, count], results=2, axis=axis, largest=flag)
        else:
            options = {"keepdims": self.random.randrange(2), "select_last_index": flag}
            self.step(self.one_of("ArgMax ArgMin"), [x], axis=axis, **options)

    def add_running_sum(self, x, shape):
        flags = {name: self.random.randrange(2) for name in ("exclusive", "reverse")}
        self.node("CumSum", [x, self.constant(self.axis(shape))], **flags)

    def add_normalization(self, x, shape):
        op = self.one_of("BatchNormalization InstanceNormalization LogSoftmax GlobalAveragePool")
        if op == "LogSoftmax":
            self.node(op, [x], axis=self.axis(shape))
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

    add_another_rearrangement = add_rearrangement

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
            self.step("QuantizeLinear", [x, scale, zero])

    def add_attention(self, x, shape):
        if len(shape) > 2 and is_float(self.dtype):
            keys = self.random.choice((shape[-2], self.size()))
            scores = self.node("MatMul", [x, self.operand([*shape[:-2], shape[-1], keys], 0.3)])
            if self.random.random() < 0.5:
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
            if self.random.random() < 0.5:
                self.node("MaxPool", [x], **window)
            else:
                self.node("AveragePool", [x], count_include_pad=self.random.randrange(2), **window)

    def add_wide_layer(self, x, shape):
        if self.sizes is _LARGE_SIZES and is_float(self.dtype):
            if len(shape) == 4 and shape[1] < 100:
                kernel = self.given(self.array([self.size() % 100, shape[1], 3, 3], 0.05))
                self.node("Conv", [x, kernel], pads=[self.random.randrange(2)] * 4)
            else:
                self.node("MatMul", [x, self.given(self.array([shape[-1], self.size()], 0.05))])

    add_second_wide_layer = add_third_wide_layer = add_fourth_wide_layer = add_wide_layer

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


def _is_fit(array, most_elements):
    """Errors stay comparable while values are finite and moderate."""
    if not 0 < array.size <= most_elements or array.ndim > 6:
        return False
    limit = _MAX_MAGNITUDE if is_float(array.dtype) else 2**22
    return bool((np.abs(array.astype(np.float64)) <= limit).all())
