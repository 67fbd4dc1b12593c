"""Quantized products in MLIR text, which take the same way as those of an ONNX model."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.mlir import compiled
from variform.dialects import arith, func
from variform.dialects.registry import STANDARD_DIALECTS
from variform.frontends.mlir.importer import import_mlir
from variform.ir.context import Context
from variform.ir.source import Source
from variform.ir.verifier import verify
from variform.reference import run_function
from variform.transforms.graph.quantization import LowerQuantization

MATMUL = """
func.func @main(%x: tensor<?x7xf32>, %w: tensor<7x3xi8>, %scale: f32, %zero: i8)
    -> tensor<?x3xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x7xf32>
  %bytes = tensor.empty(%rows) : tensor<?x7xi8>
  %codes = linalg.map ins(%x : tensor<?x7xf32>) outs(%bytes : tensor<?x7xi8>) (%in: f32, %out: i8) {
    %code = nn.quantize %in, %scale, %zero : (f32, f32, i8) -> i8
    linalg.yield %code : i8
  }
  %a = linalg.map ins(%codes : tensor<?x7xi8>) outs(%x : tensor<?x7xf32>) (%in: i8, %out: f32) {
    %real = nn.dequantize %in, %scale, %zero : (i8, f32, i8) -> f32
    linalg.yield %real : f32
  }
  %floats = tensor.empty() : tensor<7x3xf32>
  %b = linalg.map ins(%w : tensor<7x3xi8>) outs(%floats : tensor<7x3xf32>) (%in: i8, %out: f32) {
    %real = nn.dequantize %in, %scale, %zero {unsigned} : (i8, f32, i8) -> f32
    linalg.yield %real : f32
  }
  %nothing = arith.constant 0.0 : f32
  %zeros = tensor.splat %nothing[%rows] : tensor<?x3xf32>
  %y = linalg.matmul ins(%a, %b : tensor<?x7xf32>, tensor<7x3xf32>)
    outs(%zeros : tensor<?x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}"""

CONVOLUTION = """
func.func @main(%x: tensor<1x3x4x4xi8>, %w: tensor<2x3x3x3xi8>, %scale: f32, %zero: i8)
    -> tensor<1x2x4x4xf32> {
  %e = tensor.empty() : tensor<1x3x4x4xf32>
  %a = linalg.map ins(%x : tensor<1x3x4x4xi8>) outs(%e : tensor<1x3x4x4xf32>) (%in: i8, %out: f32) {
    %real = nn.dequantize %in, %scale, %zero : (i8, f32, i8) -> f32
    linalg.yield %real : f32
  }
  %f = tensor.empty() : tensor<2x3x3x3xf32>
  %b = linalg.map ins(%w : tensor<2x3x3x3xi8>) outs(%f : tensor<2x3x3x3xf32>) (%in: i8, %out: f32) {
    %real = nn.dequantize %in, %scale, %zero {unsigned} : (i8, f32, i8) -> f32
    linalg.yield %real : f32
  }
  %border = arith.constant BORDER : f32
  %padded = tensor.pad %a low[0, 0, 1, 1] high[0, 0, 1, 1] {
  ^bb0(%n: index, %c: index, %i: index, %j: index):
    tensor.yield %border : f32
  } : tensor<1x3x4x4xf32> to tensor<1x3x6x6xf32>
  %start = arith.constant dense<START> : tensor<1x2x4x4xf32>
  %y = linalg.conv_2d_nchw_fchw ins(%padded, %b : tensor<1x3x6x6xf32>, tensor<2x3x3x3xf32>)
    outs(%start : tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  return %y : tensor<1x2x4x4xf32>
}"""
SCALE, ZERO = np.float32(0.25), np.int8(9)


def codes(*shape):
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)


def real(codes):
    return (codes.astype(np.float32) - ZERO) * SCALE


def check(text, inputs, expected, in_integers=True):
    """Runs the reference interpreter before and after the pass."""
    module = import_mlir(Source("model.mlir", text), Context(STANDARD_DIALECTS))
    (main,) = module.find_all(func.FuncOp)
    np.testing.assert_array_equal(run_function(main, inputs)[0], expected)
    LowerQuantization().run(module)
    verify(module)
    assert in_integers == any(op.parent.reduction_loops for op in main.find_all(arith.MulIOp))
    np.testing.assert_array_equal(run_function(main, inputs)[0], expected)


def test_a_matrix_product():
    # Eighths make ties, and the largest are out of range.
    x, w = np.float32(np.arange(-17, 18).reshape(5, 7) * 17 / 8), codes(7, 3)
    rounded = real(np.clip(np.rint(x / SCALE) + ZERO, -128, 127))
    inputs, expected = [x, w, SCALE, ZERO], rounded @ real(w.view(np.uint8))
    check(MATMUL, inputs, expected)
    np.testing.assert_array_equal(compiled(MATMUL)(*inputs), expected)


@pytest.mark.parametrize(("border", "start"), [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)])
def test_a_convolution_is_in_integers_if_it_pads_and_starts_with_zeros(border, start):
    x, w = codes(1, 3, 4, 4), codes(2, 3, 3, 3)
    padded = np.pad(real(x), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=border)
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    expected = start + np.einsum("nchwij,fcij->nfhw", windows, real(w.view(np.uint8)))
    text = CONVOLUTION.replace("BORDER", str(border)).replace("START", str(start))
    check(text, [x, w, SCALE, ZERO], expected, in_integers=not border and not start)
