"""Single operators against ONNX Runtime, in the forms that the conformance suite leaves out."""

from functools import partial

import numpy as np
import pytest
from onnx import helper

from tests.support.onnx_models import (
    Constant,
    assert_matches_onnxruntime,
    run_reference,
    single_node,
)

pytestmark = pytest.mark.usefixtures("checking_mode")
_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return _rng.integers(low, high, shape).astype(dtype)


def ints(*values):
    return Constant(values, np.int64)


def floats(*values):
    return Constant(values, np.float32)


def weights(*shape):
    return Constant(normal(*shape) / 3)


def case(op_type, *arguments, **options):
    settings = ",".join(f"{name}={value}" for name, value in options.items() if name != "domain")
    return pytest.param(op_type, arguments, options, id=f"{op_type}({settings})".replace(" ", ""))


microsoft = partial(case, domain="com.microsoft")
u8, i8 = partial(integers, 0, 256, dtype=np.uint8), partial(integers, -64, 64, dtype=np.int8)
IMAGE, DEEP = normal(2, 3, 7, 10), normal(2, 48, 3, 4)
LAST = 2**63 - 1

ELEMENTWISE = [
    case("Add", normal(3, 1, 5), normal(1, 4, 5)),
    case("Where", normal(2, 1) > 0, normal(1, 3), normal(2, 3)),
    case("Div", integers(-99, 99, 4, 9), integers(1, 9, 4, 9) * np.array([[1], [-1], [1], [-1]])),
    case("Mod", integers(-99, 99, 4, 9), ints(-7)),
    case("Pow", integers(-9, 9, 4, 9), integers(0, 9, 4, 9)),
    case("Pow", integers(-9, 9, 4, 9), ints(3)),
    case("Pow", np.array([-1, -1, 1, 2, -3, 2, -1]), np.array([-3, -4, -5, -1, -2, 50, 2**40 + 1])),
    case("Clip", IMAGE, min=-0.5, max=0.7, opset=7),
    case("PRelu", IMAGE, weights(3, 1, 1)),
    case("Cast", u8(3, 19), to=1),
    case("Cast", normal(3, 19) * 50, to=3),
    case("Max", u8(3, 19), u8(3, 19)),
]
SHAPES = [
    case("Reshape", IMAGE, ints(0, -1, 2)),
    case("Reshape", normal(0, 4), ints(2, 0, 2), allowzero=1),
    case("Expand", normal(3, 1), ints(2, 1, 4)),
    case("Tile", normal(3, 2), ints(2, 3)),
    case("Concat", normal(2, 0, 3), normal(2, 5, 3), normal(2, 1, 3), axis=-2),
    case("Split", IMAGE, axis=3, num_outputs=4, outputs=4),
    case("Split", IMAGE, axis=1, split=[1, 2], outputs=2, opset=11),
    case("Slice", IMAGE, ints(-3, 1), ints(LAST, -2), ints(2, 3), ints(2, 3)),
    case("Slice", IMAGE, ints(-1, 100), ints(-LAST, 2), ints(3, 2), ints(-3, -1)),
    case("Slice", IMAGE, ints(5), ints(2), ints(3)),
    case("Slice", IMAGE, starts=[1], ends=[1000], axes=[2], opset=9),
    case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, -1, 3], value=1.5, opset=7),
    case("Pad", normal(0, 3), ints(1, 1, 2, 0), Constant(4, np.float32)),
    *(
        case("Pad", IMAGE, ints(0, 0, 3, 2, 0, 0, 1, 4), mode=m)
        for m in ("reflect", "edge", "wrap")
    ),
    case("DepthToSpace", normal(2, 8, 3, 5), blocksize=2, mode="CRD"),
    case("Trilu", IMAGE, Constant(-2, np.int64), upper=0),
    case("Gather", IMAGE, Constant(-1, np.int64), axis=2),
    case("Gather", IMAGE, integers(-7, 7, 2, 0), axis=2),
    case("GatherElements", IMAGE, integers(-7, 7, 2, 2, 9, 10, dtype=np.int32), axis=2),
    case("GatherND", IMAGE, Constant(integers(0, 3, 2, 4, 2)), batch_dims=1),
]
PRODUCTS = [
    case("MatMul", normal(2, 1, 5, 7), normal(1, 3, 7, 19)),
    case("MatMul", normal(7), normal(2, 7, 3)),
    case("MatMul", normal(3, 0), normal(0, 4)),
    case("MatMul", integers(-9, 9, 5, 7, dtype=np.int32), integers(-9, 9, 7, 3, dtype=np.int32)),
    case(
        "Gemm", normal(7, 5), weights(19, 7), weights(5, 1), transA=1, transB=1, alpha=0.5, beta=2.0
    ),
    case(
        "Einsum", normal(2, 3, 4), normal(2, 4, 5), normal(5, 6), equation="...ij,...jk,kl->l...i"
    ),
    case("Einsum", normal(3, 3, 4), normal(4), equation="iij,j"),
    case("DFT", normal(2, 7, 2), inverse=1),
    case("STFT", normal(1, 40, 1), Constant(4, np.int64), normal(8)),
]
WINDOWS = [
    case("Col2Im", normal(2, 32, 12), ints(8, 10), ints(4, 4), strides=[2, 2]),
    case("Col2Im", normal(2, 15, 16), ints(8, 10), ints(3, 5), strides=[2, 4], pads=[1, 5, 0, 3]),
    case("Col2Im", normal(2, 12, 9), ints(9, 11), ints(2, 3), strides=[3, 3], dilations=[1, 2]),
    case("Col2Im", normal(2, 7, 4), ints(17), ints(7), strides=[3]),
    case("Conv", IMAGE, weights(17, 3, 3, 2), weights(17), strides=[2, 3], pads=[1, 0, 2, 1]),
    case("Conv", IMAGE, weights(6, 1, 3, 3), group=3, dilations=[2, 1], pads=[2, 1, 2, 1]),
    case("Conv", IMAGE, weights(3, 1, 4, 3), group=3, auto_pad="SAME_LOWER", strides=[2, 2]),
    case("Conv", normal(1, 4, 5, 4, 3), weights(2, 2, 2, 3, 1), group=2),
    case(
        "ConvTranspose", IMAGE, weights(3, 5, 4, 3), weights(5), strides=[2, 3], pads=[1, 0, 1, 2]
    ),
    case("ConvTranspose", IMAGE, weights(3, 2, 3, 3), group=3, strides=[2, 1], dilations=[2, 3]),
    case("ConvTranspose", IMAGE, weights(3, 2, 1, 2), strides=[3, 3], output_padding=[2, 1]),
    case("ConvTranspose", IMAGE, weights(3, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    # So many channels are multiplied first, and their blocks are then added up.
    case("ConvTranspose", DEEP, weights(48, 5, 3, 3), weights(5), strides=[2, 2], pads=[1] * 4),
    case("ConvTranspose", DEEP, weights(48, 1, 1, 5), strides=[3, 2], output_padding=[2, 1]),
    case("ConvTranspose", DEEP, weights(48, 2, 3, 2), strides=[2, 1], dilations=[3, 2]),
    case(
        "MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 3], pads=[1] * 4, ceil_mode=1, outputs=2
    ),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2),
    case("MaxPool", u8(1, 2, 9), kernel_shape=[4], strides=[2], auto_pad="SAME_UPPER"),
    *(
        case(
            "AveragePool",
            IMAGE,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1] * 4,
            ceil_mode=1,
            count_include_pad=flag,
        )
        for flag in (0, 1)
    ),
    case("LpPool", IMAGE, kernel_shape=[2, 3], p=3),
    case("LRN", normal(2, 7, 3, 4), size=3, alpha=0.3),
]
RESIZES = [
    case("Upsample", IMAGE, scales=[1.0, 1, 2, 3], opset=7),
    case("Upsample", IMAGE, floats(1, 1, 1.5, 2), mode="linear", opset=9),
    case("Resize", IMAGE, floats(1, 1, 0.6, 1.7), opset=10),
    case("Resize", IMAGE, None, floats(1, 1, 0.7, 0.7)),
    case("Resize", IMAGE, None, None, ints(2, 3, 13, 4), mode="cubic", exclude_outside=1),
    case("Resize", IMAGE, None, None, ints(3, 4), axes=[2, 3], mode="linear", antialias=1),
    *(
        case(
            "Resize",
            IMAGE,
            None,
            floats(1, 1, 2.5, 0.5),
            mode=mode,
            coordinate_transformation_mode=transform,
        )
        for mode in ("nearest", "linear")
        for transform in ("align_corners", "pytorch_half_pixel", "asymmetric")
    ),
    *(
        case(
            "GridSample",
            IMAGE,
            normal(2, 4, 5, 2),
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
        )
        for mode, padding, aligned in [
            ("linear", "reflection", 0),
            ("nearest", "border", 1),
            ("cubic", "zeros", 1),
        ]
    ),
]
REDUCTIONS = [
    case("ReduceMean", IMAGE, axes=[0, -1], keepdims=0, opset=13),
    case("ReduceMean", integers(0, 99, 4, 7, dtype=np.int32), ints(1)),
    case("ReduceLogSumExp", IMAGE * 200, ints(2)),
    case("ArgMin", integers(0, 3, 5, 37, dtype=np.int32), axis=1, select_last_index=1),
    case("LogSoftmax", IMAGE, axis=2, opset=11),
    case("Hardmax", IMAGE, axis=1),
    case("LayerNormalization", IMAGE, weights(7, 10), axis=2, outputs=3),
    case("GroupNormalization", normal(2, 6, 5), weights(6), weights(6), num_groups=3),
    case("BatchNormalization", IMAGE, *[weights(3)] * 3, floats(1, 2, 3), opset=9),
]
SEQUENTIAL = [
    case("TopK", integers(-400, 400, 2, 9001, dtype=np.int32), ints(37), outputs=2),
    case("TopK", normal(700, 2).round(1), ints(5), axis=0, largest=0, outputs=2),
    case("TopK", normal(600), ints(200), outputs=2),
    case("CumSum", integers(-9, 9, 3, 70), Constant(1, np.int32), exclusive=1, reverse=1),
    case("CumSum", normal(1, 4), Constant(0, np.int32)),
    case("TopK", integers(0, 20, 3, 77), ints(9), outputs=2),
    case("TopK", normal(33, 2), ints(33), axis=0, largest=0, outputs=2),
    case("NonZero", integers(0, 2, 3, 5, 7) > 0),
    case("NonZero", np.zeros((2, 3), np.float32)),
    case("Compress", IMAGE, normal(9) > 0, axis=3),
    case("Unique", integers(0, 2, 19, 3), axis=0, sorted=0, outputs=4),
    case("ScatterElements", normal(5, 4), integers(-5, 5, 23, 3), normal(23, 3), reduction="add"),
    case("ScatterND", IMAGE, Constant([[1, 2], [0, -2]]), normal(2, 7, 10)),
    case("ScatterND", IMAGE, Constant(np.zeros((0, 2), np.int64)), normal(0, 7, 10)),
    case(
        "NonMaxSuppression", normal(2, 40, 4), normal(2, 3, 40), ints(9), floats(0.2), floats(-0.3)
    ),
]
STEPS, LENGTHS = normal(5, 3, 4), np.array([5, 2, 4], np.int32)
RECURRENT = [
    case(
        "LSTM",
        STEPS,
        weights(2, 24, 4),
        weights(2, 24, 6),
        weights(2, 48),
        LENGTHS,
        normal(2, 3, 6),
        None,
        weights(2, 18),
        hidden_size=6,
        direction="bidirectional",
        outputs=3,
    ),
    case(
        "GRU",
        STEPS,
        weights(1, 18, 4),
        weights(1, 18, 6),
        weights(1, 36),
        hidden_size=6,
        linear_before_reset=1,
        clip=0.5,
        outputs=2,
    ),
    case(
        "RNN",
        STEPS,
        weights(1, 6, 4),
        weights(1, 6, 6),
        hidden_size=6,
        direction="reverse",
        activations=["LeakyRelu"],
        activation_alpha=[0.2],
        outputs=2,
    ),
    # Directions step together, unless they differ.
    *(
        case(
            "GRU",
            STEPS,
            weights(2, 18, 4),
            weights(2, 18, 6),
            weights(2, 36),
            lengths,
            normal(2, 3, 6),
            hidden_size=6,
            direction="bidirectional",
            activations=["Sigmoid", "Tanh", "Sigmoid", last],
            linear_before_reset=int(lengths is None),
            outputs=2,
        )
        for lengths in (None, LENGTHS)
        for last in ("Tanh", "Softsign")
    ),
]
SCALE, ZERO = Constant(0.125, np.float32), Constant(120, np.uint8)
FINE_SCALE, NO_ZERO = Constant(2**-8, np.float32), Constant(0, np.uint8)
COARSE = Constant(0.375, np.float32), Constant(100, np.uint8)
QUANTIZED = [
    case(
        "ConvInteger", u8(2, 5, 6, 7), Constant(u8(19, 5, 3, 2)), np.uint8(99), ZERO, pads=[1] * 4
    ),
    case("QuantizeLinear", IMAGE * 9, floats(0.1, 0.2, 0.03), Constant([0, 9, -9], np.int8)),
    case("DequantizeLinear", i8(3, 10), weights(3, 3), Constant(i8(3, 3)), axis=1, block_size=4),
    case("DynamicQuantizeLinear", IMAGE, outputs=3),
    case("DynamicQuantizeLinear", IMAGE * 0, outputs=3),
    case("MatMulInteger", u8(2, 5, 33), Constant(i8(33, 19)), ZERO, Constant(i8(19))),
    case(
        "ConvInteger", u8(1, 4, 6, 7), Constant(u8(6, 2, 3, 3)), ZERO, ZERO, group=2, pads=[1] * 4
    ),
    case(
        "QLinearConv",
        u8(1, 3, 6, 7),
        SCALE,
        ZERO,
        Constant(i8(2, 3, 3, 3)),
        floats(2**-6, 2**-7),
        Constant([0, 0], np.int8),
        SCALE,
        ZERO,
        Constant([900, -70], np.int32),
        pads=[1] * 4,
    ),
    microsoft(
        "QLinearAdd",
        u8(3, 19),
        SCALE,
        ZERO,
        u8(3, 1),
        SCALE,
        ZERO,
        Constant(0.375, np.float32),
        ZERO,
    ),
    microsoft("QLinearSigmoid", u8(3, 19), SCALE, ZERO, FINE_SCALE, NO_ZERO),
    microsoft("QLinearLeakyRelu", u8(3, 19), SCALE, ZERO, SCALE, ZERO, alpha=0.25),
    *(
        microsoft(
            "QLinearAveragePool",
            u8(2, 5, 6, 7),
            *[SCALE, ZERO] * 2,
            kernel_shape=[3, 3],
            strides=[2, 1],
            channels_last=flag,
        )
        for flag in (0, 1)
    ),
    microsoft("QLinearConcat", SCALE, ZERO, u8(2, 3), SCALE, ZERO, u8(2, 4), *COARSE, axis=1),
    microsoft(
        "QLinearWhere", normal(3, 1) > 0, u8(3, 4), SCALE, ZERO, u8(1, 4), *COARSE, SCALE, ZERO
    ),
    microsoft(
        "QAttention",
        u8(2, 5, 6),
        Constant(i8(6, 24)),
        weights(24),
        FINE_SCALE,
        weights(24),
        np.int32([5, 3]),
        ZERO,
        num_heads=2,
    ),
    microsoft(
        "QEmbedLayerNormalization",
        *(integers(0, 9, 2, 5, dtype=np.int32) for _ in range(2)),
        *(Constant(u8(*shape)) for shape in [(9, 8), (9, 8), (9, 8), (8,), (8,)]),
        None,
        *[FINE_SCALE] * 5,
        *[ZERO] * 5,
        outputs=2,
    ),
    microsoft(
        "DynamicQuantizeLSTM",
        STEPS,
        Constant(i8(2, 4, 24)),
        Constant(i8(2, 6, 24)),
        weights(2, 48),
        *[None] * 4,
        floats(0.01, 0.02),
        Constant([0, 0], np.int8),
        Constant(abs(normal(2, 24)) / 99),
        Constant(np.zeros((2, 24), np.int8)),
        hidden_size=6,
        direction="bidirectional",
        outputs=3,
    ),
    *(
        microsoft(
            "GatherBlockQuantized",
            Constant(u8(9, 24)),
            integers(-9, 9, 2, 5),
            weights(9, 3),
            zeros,
            block_size=16,
        )
        for zeros in (None, Constant(u8(9, 2)))
    ),
    *(
        microsoft(
            "GatherBlockQuantized",
            Constant(i8(3, 40) // 8, "int4"),
            integers(0, 3, 2, 5),
            weights(3, 3),
            Constant(i8(3, 3) // 8, "int4"),
            block_size=16,
            gather_axis=axis,
        )
        for axis in (0, 1)
    ),
    microsoft("QLinearGlobalAveragePool", u8(2, 3, 5, 7), SCALE, ZERO, SCALE, ZERO),
    microsoft(
        "QGemm", u8(5, 9), SCALE, ZERO, Constant(i8(7, 9)), SCALE, Constant(0, np.int8), transB=1
    ),
    microsoft(
        "DynamicQuantizeMatMul", normal(5, 9), Constant(i8(9, 7)), weights(7), None, weights(7)
    ),
    microsoft(
        "MatMulNBits",
        normal(2, 3, 40),
        Constant(u8(7, 3, 8)),
        weights(21),
        K=40,
        N=7,
        bits=4,
        block_size=16,
    ),
    microsoft(
        "MatMulNBits",
        normal(3, 48),
        Constant(u8(7, 3, 8)),
        weights(21),
        Constant(u8(14)),
        None,
        weights(7),
        K=48,
        N=7,
        bits=4,
        block_size=16,
    ),
]
TOKENS, ANGLES = normal(2, 3, 32), normal(20, 8)
ROTATIONS = Constant(np.cos(ANGLES)), Constant(np.sin(ANGLES))
PADDING = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]], np.int32)
grouped = partial(microsoft, "GroupQueryAttention", num_heads=4, kv_num_heads=2, outputs=3)
FUSED = [
    case("SimplifiedLayerNormalization", TOKENS, weights(32), axis=-1, epsilon=1e-3, stash_type=1),
    microsoft("BiasGelu", TOKENS, weights(32)),
    microsoft("FastGelu", TOKENS, weights(32)),
    microsoft("QuickGelu", TOKENS, alpha=1.5),
    microsoft(
        "FusedConv", IMAGE, weights(4, 3, 3, 3), activation="Clip", activation_params=[0.0, 1]
    ),
    microsoft("FusedGemm", normal(3, 4), weights(4, 5), activation="Elu", activation_alpha=0.5),
    microsoft("FusedMatMul", TOKENS, normal(2, 5, 32), transB=1, alpha=0.25),
    microsoft("SkipLayerNormalization", TOKENS, normal(2, 3, 32), *[weights(32)] * 3, epsilon=1e-3),
    microsoft(
        "SkipSimplifiedLayerNormalization", TOKENS, normal(2, 3, 32), weights(32), epsilon=1e-3
    ),
    microsoft(
        "EmbedLayerNormalization",
        PADDING * 3,
        PADDING,
        *[weights(9, 8)] * 3,
        weights(8),
        weights(8),
        PADDING,
        outputs=2,
    ),
    case("RotaryEmbedding", TOKENS, *ROTATIONS, integers(0, 20, 2, 3), num_heads=2, opset=23),
    case(
        "RotaryEmbedding",
        normal(2, 2, 3, 24),
        normal(2, 3, 8),
        normal(2, 3, 8),
        rotary_embedding_dim=16,
        interleaved=1,
        num_heads=2,
        opset=23,
    ),
    microsoft("RotaryEmbedding", TOKENS, integers(0, 20, 2, 3), *ROTATIONS, interleaved=1),
    microsoft(
        "RotaryEmbedding",
        normal(2, 2, 3, 24),
        ints(4),
        *ROTATIONS,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    microsoft(
        "Attention",
        normal(2, 5, 6),
        weights(6, 24),
        weights(24),
        np.array([5, 3], np.int32),
        num_heads=2,
    ),
    microsoft(
        "MultiHeadAttention",
        TOKENS,
        normal(2, 5, 32),
        normal(2, 5, 16),
        weights(80),
        PADDING,
        normal(1, 4, 3, 5),
        num_heads=4,
    ),
    microsoft(
        "MultiHeadAttention",
        *(normal(2, 3, 32) for _ in "qkv"),
        None,
        None,
        None,
        *(normal(2, 4, 2, 8) for _ in "kv"),
        num_heads=4,
        unidirectional=1,
        scale=0.3,
        outputs=3,
    ),
    grouped(
        normal(2, 3, 64),
        TOKENS,
        -TOKENS,
        *[normal(2, 2, 0, 16)] * 2,
        np.int32([2, 2]),
        np.int32(3),
        *ROTATIONS,
        do_rotary=1,
    ),
    grouped(
        normal(2, 1, 128),
        None,
        None,
        *(normal(2, 2, 6, 16) for _ in "kv"),
        np.int32([6, 4]),
        np.int32(7),
        *ROTATIONS,
        do_rotary=1,
        softcap=2.0,
    ),
    grouped(
        normal(1, 3, 128),
        None,
        None,
        *(normal(1, 2, 4, 16) for _ in "kv"),
        np.int32([6]),
        np.int32(7),
        local_window_size=2,
    ),
]
CASES = [*ELEMENTWISE, *SHAPES, *PRODUCTS, *WINDOWS, *RESIZES, *REDUCTIONS]
CASES += [*SEQUENTIAL, *RECURRENT, *QUANTIZED, *FUSED]


@pytest.mark.parametrize("opset", [11, 13])
def test_a_quantized_softmax_names_its_own_opset(opset):
    arguments = u8(2, 3, 5) // 8, SCALE, ZERO, FINE_SCALE, NO_ZERO
    model, inputs = single_node("QLinearSoftmax", *arguments, domain="com.microsoft", axis=1)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_matches_onnxruntime(model, inputs, run_reference)


@pytest.mark.parametrize(("op_type", "arguments", "options"), CASES)
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
def test_matches_onnx_runtime(op_type, arguments, options, dynamic):
    model, inputs = single_node(op_type, *arguments, dynamic=dynamic, **options)
    assert_matches_onnxruntime(model, inputs, run_reference)


def first_of_each_op_then_slow(cases):
    seen = set()
    for each in cases:
        op_type = each.values[0]
        yield pytest.param(*each.values, id=each.id, marks=[pytest.mark.slow] * (op_type in seen))
        seen.add(op_type)


@pytest.mark.parametrize(("op_type", "arguments", "options"), [*first_of_each_op_then_slow(CASES)])
def test_matches_onnx_runtime_when_compiled(op_type, arguments, options):
    assert_matches_onnxruntime(*single_node(op_type, *arguments, dynamic=True, **options))
