"""Fused and quantized operators against ONNX Runtime, on every output."""

import itertools
from functools import partial

import numpy as np
import pytest

import variform
from tests.support.microsoft_cases import case, integers, normal, slow
from tests.support.onnx_models import Constant, run_compiled, run_reference

pytestmark = pytest.mark.usefixtures("checking_mode")

u8, i8 = partial(integers, 0, 256, dtype=np.uint8), partial(integers, -64, 64, dtype=np.int8)
SCALE, ZERO = Constant(0.1, np.float32), Constant(128, np.uint8)
IDS = integers(0, 9, 2, 5)


def skip_norm(op_type, dtype=np.float32, **shapes):
    shapes = {"input": (2, 3, 8), "gamma": (8,), "bias": (8,), **shapes}
    tensors = {name: normal(*shape).astype(dtype) for name, shape in shapes.items()}
    return case(op_type, slack=0.01 * (dtype == np.float16), epsilon=1e-3, **tensors)


def embedding(**more):
    names = ("word_embedding", "position_embedding", "segment_embedding")
    tables = {name: Constant(normal(9, 8)) for name in names}
    given = {"input_ids": IDS, **tables, "gamma": Constant(normal(8)), "beta": Constant(normal(8))}
    return case("EmbedLayerNormalization", **given | more)


def pool(kernel, **more):
    grid = {"x_scale": SCALE, "x_zero_point": ZERO, "y_scale": SCALE, "y_zero_point": ZERO}
    x = u8(2, *[6] * (1 + len(kernel)))
    return case("QLinearAveragePool", slack=1, X=x, **grid, kernel_shape=kernel, **more)


def pool_sweep():
    paddings = [{"pads": [1, 0, 2, 1]}, {}]
    paddings += [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
    flags = list(itertools.product((0, 1), repeat=3))
    for padding, (rounds_up, counts, is_last) in itertools.product(paddings, flags):
        more = {"ceil_mode": rounds_up, "count_include_pad": counts, "channels_last": is_last}
        yield pool([3, 3], strides=[2, 3], **padding, **more)
        if "pads" not in padding:
            yield pool([3], strides=[2], **padding, **more)
            yield pool([2, 3, 2], strides=[3, 2, 1], **padding, **more)


def qgemm(**more):
    a = {"A": u8(4, 5), "a_scale": SCALE, "a_zero_point": ZERO}
    b = {"B": i8(5, 3), "b_scale": abs(normal(3)), "b_zero_point": i8(3)}
    return case("QGemm", **a | b | more)


def softmax(scale, **more):
    grid = {"y_scale": Constant(scale, np.float32), "y_zero_point": Constant(3, np.uint8)}
    return case("QLinearSoftmax", X=u8(4, 3, 5) // 8, X_scale=SCALE, **grid, **more)


def gathered(data, scales, indices=((0, 2), (-1, 1)), **more):
    given = {"data": data, "indices": np.array(indices), "scales": Constant(normal(*scales))}
    return case("GatherBlockQuantized", **{**given, "block_size": 16, **more})


def n_bits(packed, **more):
    weights = {"B": Constant(packed), "scales": Constant(normal(5, 3) / 99)}
    return case("MatMulNBits", A=normal(2, 48), **weights, K=48, N=5, block_size=16, **more)


def fused_gemm(activation, **numbers):
    numbers = {f"activation_{name}": number for name, number in numbers.items()}
    factors = {"A": normal(4, 3), "B": normal(5, 4), "C": normal(5), "transA": 1, "transB": 1}
    return case("FusedGemm", **factors, alpha=0.5, beta=2.0, activation=activation, **numbers)


QUICK = [
    skip_norm("SkipLayerNormalization", skip=(3, 8), beta=(8,)),
    skip_norm("SkipLayerNormalization", np.float16, skip=(2, 3, 8)),
    skip_norm("SkipSimplifiedLayerNormalization", skip=(1, 3, 8)),
    skip_norm("SkipSimplifiedLayerNormalization", np.float16, skip=(2, 3, 8)),
    case("SimplifiedLayerNormalization", X=normal(2, 3, 4), scale=normal(3, 4), axis=1),
    case("LayerNormalization", onnx_opset=12, X=normal(2, 3, 4), Scale=normal(4), B=normal(4)),
    case("MeanVarianceNormalization", onnx_opset=8, input=normal(2, 3, 4, 5)),
    case(
        "MeanVarianceNormalization",
        onnx_opset=8,
        input=normal(2, 3, 4, 5),
        across_channels=1,
        normalize_variance=0,
    ),
    embedding(),
    embedding(segment_ids=IDS, mask=IDS % 3, position_ids=IDS[:1], mask_index_type=1),
    pool([3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1),
    pool([3], strides=[2], auto_pad="VALID", ceil_mode=1, channels_last=1),
    pool([3, 3], strides=[2, 2], auto_pad="SAME_LOWER", ceil_mode=1),
    qgemm(y_scale=Constant(4, np.float32), alpha=0.5),
    qgemm(C=integers(-999, 999, 4, 1), y_scale=Constant(9, np.float32), y_zero_point=ZERO),
    case(
        "MatMulIntegerToFloat",
        A=u8(4, 3),
        B=i8(3, 5),
        a_scale=normal(4, 1),
        b_scale=normal(5),
        bias=normal(5),
    ),
    softmax(0.0195, opset=13, axis=1),
    softmax(0.3, opset=11),
    gathered(Constant(u8(3, 16)), (3, 2), [[0, 3], [-4, -3]]),
    gathered(Constant(i8(40, 3) // 8, "int4"), (3, 3), [5, 1], quantize_axis=0, gather_axis=1),
    gathered(Constant(normal(3, 32), "float8_e4m3fn"), (1, 2)),
    gathered(Constant(normal(3, 32), "float8_e4m3fn"), (3, 1), block_size=0),
    n_bits(u8(0, 3, 8), bias=normal(5), weight_prepacked=0),
    n_bits(u8(5, 3, 8), zero_points=Constant(normal(5, 3)), g_idx=Constant(integers(0, 3, 48))),
    n_bits(u8(5, 3, 4), zero_points=Constant(u8(5, 1)), bits=2, accuracy_level=1),
    fused_gemm("Selu", alpha=0.3, gamma=2.0),
    fused_gemm("HardSigmoid", alpha=0.3, beta=0.1, gamma=5.0),
    case(
        "FusedConv",
        X=normal(1, 2, 5, 5),
        W=normal(4, 1, 3, 3),
        Z=normal(1, 4, 3, 3),
        group=2,
        auto_pad="VALID",
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
]
TRANSPOSES = [
    case(
        "FusedMatMul",
        A=normal(3, 3, 3, 3),
        B=normal(3, 3, 3, 3),
        **dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags, strict=True)),
    )
    for flags in itertools.product((0, 1), repeat=4)
]


@pytest.mark.parametrize("node", [*QUICK, *slow([*pool_sweep(), *TRANSPOSES])], ids=str)
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
def test_matches_onnx_runtime(node, dynamic):
    node.check(run_reference, dynamic)


@pytest.mark.parametrize("node", slow(QUICK), ids=str)
def test_compiled_code_matches_too(node):
    node.check(run_compiled, dynamic=True)


@pytest.mark.parametrize(
    ("node", "pattern"),
    [
        (case("FusedMatMul", A=normal(3, 2), B=normal(3), transA=1), "when B is a vector"),
        (qgemm(y_zero_point=ZERO), "y_zero_point needs y_scale"),
        (embedding(segment_ids=IDS, segment_embedding=None), "needs segment_embedding"),
        (embedding(position_ids=-1 - IDS), "out of range"),
        (skip_norm("SkipLayerNormalization", input=(1, 3, 8), skip=(2, 3, 8)), "sum with skip"),
        (fused_gemm("HardSigmoid", alpha=0.3, gamma=0.1), "needs attribute 'activation_beta'"),
    ],
    ids=str,
)
def test_inputs_that_do_not_fit(node, pattern):
    with pytest.raises((variform.CompileError, variform.InputError), match=pattern):
        run_reference(*node.model())
