"""MLIR text through the whole compiler, against NumPy."""

import numpy as np
import pytest

import variform
from tests.support.mlir import compiled, mlir_opt


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def check(actual, *expected):
    outputs = actual if len(expected) > 1 else [actual]
    for output, wanted in zip(outputs, expected, strict=True):
        assert output.shape == np.shape(wanted)
        np.testing.assert_allclose(output, wanted, rtol=2e-5, atol=2e-6)


def model_of(text, **options):
    """The text must be valid for mlir-opt too."""
    mlir_opt(text)
    return compiled(text, **options)


DENSE = """
!m = tensor<?x?xf32>
func.func private @relu(%x: !m) -> !m attributes {no_inline} {
  %0 = arith.subf %x, %x : !m
  %1 = arith.maxnumf %x, %0 fastmath<fast> : !m
  return %1 : !m
}
func.func @dense(%x: !m, %w: !m, %b: tensor<?xf32>) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !m
  %n = tensor.dim %w, %c1 : !m
  %e = tensor.empty(%m, %n) : !m
  %bias = linalg.broadcast ins(%b : tensor<?xf32>) outs(%e : !m) dimensions = [0]
  %y = linalg.matmul ins(%x, %w : !m, !m) outs(%bias : !m) -> !m
  %r = call @relu(%y) : (!m) -> !m
  return %r : !m
}
func.func @softmax(%x: !m {flow.name = "logits"}) -> (!m {flow.name = "p"}) {
  %y = linalg.softmax dimension(1) ins(%x : !m) outs(%x : !m) -> !m
  return %y : !m
}
"""


def test_each_public_function_is_an_entry_point():
    model = model_of(DENSE)
    for m, k, n in [(5, 7, 19), (1, 1, 1), (0, 3, 2), (3, 0, 2)]:
        x, w, b = floats(m, k), floats(k, n), floats(n)
        check(model["dense"](x, w, b), np.maximum(x @ w + b, 0))
    x = floats(3, 9)
    check(model["softmax"].run({"logits": x})["p"], np.exp(x) / np.exp(x).sum(1, keepdims=True))
    with pytest.raises(variform.InputError, match=r"model.mlir:\d+:\d+.*disagree"):
        model["dense"](floats(2, 3), floats(4, 5), floats(5))


def test_shapes_fix_dimensions():
    model = compiled(DENSE, shapes={"arg0": (2, 3), "logits": (1, 4)})
    assert tuple(model["dense"].inputs[0].shape) == (2, 3)
    x, w, b = floats(2, 3), floats(3, 4), floats(4)
    check(model["dense"](x, w, b), np.maximum(x @ w + b, 0))
    with pytest.raises(variform.CompileError, match="a shape is given for 'x'"):
        compiled(DENSE, shapes={"x": (2, 3)})


def test_padded_convolution_and_pooling():
    model = model_of("""
    func.func @main(%x: tensor<1x3x9x9xf32>, %w: tensor<4x3x3x3xf32>) -> tensor<4x4xf32> {
      %zero = arith.constant 0.0 : f32
      %low = arith.constant 0xFF800000 : f32
      %p = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
      ^bb0(%a: index, %b: index, %c: index, %d: index):
        tensor.yield %zero : f32
      } : tensor<1x3x9x9xf32> to tensor<1x3x11x11xf32>
      %e = tensor.empty() : tensor<1x4x4x4xf32>
      %f = linalg.fill ins(%zero : f32) outs(%e : tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>
      %c = linalg.conv_2d_nchw_fchw
        {strides = dense<2> : vector<2xi64>, dilations = dense<2> : vector<2xi64>}
        ins(%p, %w : tensor<1x3x11x11xf32>, tensor<4x3x3x3xf32>)
        outs(%f : tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xf32>
      %window = tensor.empty() : tensor<2x2xf32>
      %e2 = tensor.splat %low : tensor<1x4x2x2xf32>
      %m = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
        ins(%c, %window : tensor<1x4x4x4xf32>, tensor<2x2xf32>)
        outs(%e2 : tensor<1x4x2x2xf32>) -> tensor<1x4x2x2xf32>
      %r = tensor.collapse_shape %m [[0, 1], [2, 3]] : tensor<1x4x2x2xf32> into tensor<4x4xf32>
      return %r : tensor<4x4xf32>
    }""")
    x, w = floats(1, 3, 9, 9), floats(4, 3, 3, 3)
    padded = np.pad(x[0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2))
    convolved = np.einsum("cyxij,fcij->fyx", windows[:, ::2, ::2, ::2, ::2], w)
    check(model(x, w), convolved.reshape(4, 2, 2, 2, 2).max((2, 4)).reshape(4, 4))


@pytest.mark.parametrize("amounts", ["low[2, 1] high[0, 1]", "low[%n, 1] high[0, %n]"])
def test_padding_of_axes_that_may_be_empty(amounts, monkeypatch):
    monkeypatch.setenv("VARIFORM_CHECK_MEMORY", "1")
    model = model_of(f"""
    func.func @main(%x: tensor<?x?xf32>, %n: index) -> tensor<?x?xf32> {{
      %seven = arith.constant 7.0 : f32
      %y = tensor.pad %x {amounts} {{
      ^bb0(%i: index, %j: index):
        tensor.yield %seven : f32
      }} : tensor<?x?xf32> to tensor<?x?xf32>
      return %y : tensor<?x?xf32>
    }}""")
    for shape, n in [((3, 4), 2), ((0, 5_000_000), 1), ((2, 0), 3), ((3, 4), -1), ((2, 1), -2)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        above, right = (n, n) if "%" in amounts else (2, 1)
        wide = np.pad(x, [(3, 0), (1, 3)], constant_values=7)
        expected = wide[3 - above :, : 1 + shape[1] + right]
        assert np.array_equal(model(x, np.int64(n)), expected)


@pytest.mark.parametrize(
    "read",
    [
        "tensor.extract %x[%c0, %i] : tensor<?x?xf32>",
        """scf.if %wanted -> f32 {
          %element = tensor.extract %x[%c0, %i] : tensor<?x?xf32>
          scf.yield %element : f32
        } else { scf.yield %zero : f32 }""",
    ],
    ids=["always", "in a branch"],
)
def test_a_read_of_an_empty_tensor_touches_no_memory(read):
    model = model_of(f"""
    func.func @main(%x: tensor<?x?xf32>, %wanted: i1) -> tensor<?xf32> {{
      %zero = arith.constant 0.0 : f32
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c1 : tensor<?x?xf32>
      %y = tensor.generate %n {{
      ^bb0(%i: index):
        %value = {read}
        tensor.yield %value : f32
      }} : tensor<?xf32>
      return %y : tensor<?xf32>
    }}""")
    check(model(floats(2, 5), np.True_), floats(2, 5)[0])
    assert model(floats(0, 0), np.True_).shape == (0,)
    with pytest.raises(variform.InputError, match="out of bounds"):
        model(floats(0, 20_000_000), np.True_)
    if "scf.if" in read:
        check(model(floats(0, 5), np.False_), np.zeros(5))


def test_tensor_ops():
    model = model_of("""
    func.func @main(%x: tensor<?x6xf32>, %i: index, %v: f32)
        -> (tensor<?x2x3xf32>, tensor<?x6xf32>, tensor<3xf32>, tensor<?x6xf32>, tensor<2x2xf32>,
            tensor<?xi32>, tensor<?x?xf32>, tensor<?x7xf32>, index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c6 = arith.constant 6 : index
      %n = tensor.dim %x, %c0 : tensor<?x6xf32>
      %a = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 2, 3]
        : tensor<?x6xf32> into tensor<?x2x3xf32>
      %b = tensor.concat dim(0) %x, %x : (tensor<?x6xf32>, tensor<?x6xf32>) -> tensor<?x6xf32>
      %c = tensor.extract_slice %x[%i, 1] [1, 3] [1, 2] : tensor<?x6xf32> to tensor<3xf32>
      %d0 = tensor.insert_slice %c into %x[0, 0] [1, 3] [1, 1] : tensor<3xf32> into tensor<?x6xf32>
      %d = tensor.insert %v into %d0[%i, %c1] : tensor<?x6xf32>
      %element = tensor.extract %x[%i, %c0] : tensor<?x6xf32>
      %twice = arith.addf %v, %v : f32
      %e = tensor.from_elements %v, %element, %twice, %v : tensor<2x2xf32>
      %f = tensor.generate %n {
      ^bb0(%at: index):
        %sum = arith.addi %at, %i : index
        %number = arith.index_cast %sum : index to i32
        tensor.yield %number : i32
      } : tensor<?xi32>
      %shape = tensor.from_elements %c6, %n : tensor<2xindex>
      %g = tensor.reshape %x(%shape) : (tensor<?x6xf32>, tensor<2xindex>) -> tensor<?x?xf32>
      %h = tensor.pad %x low[%i, 0] high[0, 1] {
      ^bb0(%row: index, %column: index):
        tensor.yield %v : f32
      } : tensor<?x6xf32> to tensor<?x7xf32>
      return %a, %b, %c, %d, %e, %f, %g, %h, %n
        : tensor<?x2x3xf32>, tensor<?x6xf32>, tensor<3xf32>, tensor<?x6xf32>, tensor<2x2xf32>,
          tensor<?xi32>, tensor<?x?xf32>, tensor<?x7xf32>, index
    }""")
    x, v = floats(4, 6), np.float32(1.5)
    updated = x.copy()
    updated[0, :3], updated[2, 1] = x[2, 1::2], v
    check(
        model(x, np.int64(2), v),
        x.reshape(4, 2, 3),
        np.concatenate([x, x]),
        x[2, 1::2],
        updated,
        [[v, x[2, 0]], [2 * v, v]],
        np.arange(4) + 2,
        x.reshape(6, 4),
        np.pad(x, [(2, 0), (0, 1)], constant_values=v),
        4,
    )
    with pytest.raises(variform.InputError, match="out of bounds"):
        model(x, np.int64(4), v)


def test_irregular_generics():
    model = model_of("""
    #id = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i)>
    !m = tensor<5x7xf32>
    !v = tensor<5xf32>
    func.func @argmax(%x: !m, %start: !v) -> (!v, tensor<5xi64>) {
      %none = arith.constant dense<-1> : tensor<5xi64>
      %r:2 = linalg.generic
          {indexing_maps = [#id, #row, #row], iterator_types = ["parallel", "reduction"]}
          ins(%x : !m) outs(%start, %none : !v, tensor<5xi64>) {
      ^bb0(%a: f32, %best: f32, %at: i64):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i64
        %wins = arith.cmpf ogt, %a, %best : f32
        %0 = arith.select %wins, %a, %best : f32
        %1 = arith.select %wins, %here, %at : i64
        linalg.yield %0, %1 : f32, i64
      } -> (!v, tensor<5xi64>)
      return %r#0, %r#1 : !v, tensor<5xi64>
    }
    func.func @update(%x: !m, %s: f32) -> (!m, tensor<7xf32>, tensor<f32>) {
      %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> ()>,
            affine_map<(i, j) -> (4 - i, j)>, #id], iterator_types = ["parallel", "parallel"]}
          ins(%s, %x : f32, !m) outs(%x : !m) {
      ^bb0(%scale: f32, %a: f32, %old: f32):
        %new = math.fma %scale, %a, %old : f32
        linalg.yield %new : f32
      } -> !m
      %ones = arith.constant dense<1.0> : tensor<7xf32>
      %1 = linalg.reduce { arith.subf } ins(%x : !m) outs(%ones : tensor<7xf32>) dimensions = [0]
      %seed = tensor.from_elements %s : tensor<f32>
      %2 = linalg.dot ins(%1, %1 : tensor<7xf32>, tensor<7xf32>) outs(%seed : tensor<f32>)
        -> tensor<f32>
      return %0, %1, %2 : !m, tensor<7xf32>, tensor<f32>
    }
    func.func @gather(%x: !v, %at: tensor<3xi32>) -> tensor<3xf32> {
      %e = tensor.empty() : tensor<3xf32>
      %r = linalg.map ins(%at : tensor<3xi32>) outs(%e : tensor<3xf32>) (%i: i32, %old: f32) {
        %index = arith.index_cast %i : i32 to index
        %unlucky = arith.constant 3 : i32
        %is_fine = arith.cmpi ne, %i, %unlucky : i32
        cf.assert %is_fine, "not three"
        %value = tensor.extract %x[%index] : !v
        linalg.yield %value : f32
      }
      return %r : tensor<3xf32>
    }""")
    x, start = floats(5, 7), np.array([-9, -9, 9, -9, -9], np.float32)
    best = np.maximum(x.max(1), start)
    check(model["argmax"](x, start), best, np.where(start > 0, -1, x.argmax(1)))
    left = 1 - x.sum(0)
    check(model["update"](x, np.float32(3)), 3 * x[::-1] + x, left, 3 + left @ left)
    check(model["gather"](best, np.array([4, 0, 1], np.int32)), best[[4, 0, 1]])
    for indices, message in ([0, 5, 1], "bounds"), ([-1, 0, 0], "bounds"), ([3] * 3, "three"):
        with pytest.raises(variform.InputError, match=message):
            model["gather"](best, np.array(indices, np.int32))


def test_control_flow():
    model = model_of("""
    !v = tensor<?xf32>
    func.func @power(%x: !v, %n: i32, %negate: i1) -> (!v, i32) {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x, %sum = %c0) -> (!v, i32) : i32 {
        %next = arith.mulf %y, %x : !v
        %more = arith.addi %sum, %i : i32
        scf.yield %next, %more : !v, i32
      }
      %minus = arith.negf %r#0 : !v
      %chosen = arith.select %negate, %minus, %r#0 : !v
      return %chosen, %r#1 : !v, i32
    }
    func.func @halve(%x: !v) -> (!v, index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %one = arith.constant 1.0 : f32
      cf.br ^test(%x, %c0 : !v, index)
    ^test(%y: !v, %count: index):
      %root = math.sqrt %y : !v
      %first = tensor.extract %y[%c0] : !v
      %size = math.log2 %first : f32
      %is_large = arith.cmpf ogt, %size, %one : f32
      %next = arith.addi %count, %c1 : index
      cf.cond_br %is_large, ^test(%root, %next : !v, index), ^done
    ^done:
      return %y, %count : !v, index
    }
    func.func @rows(%x: tensor<4x3xf32>) -> tensor<4x3xf32> {
      %r = scf.forall (%i) in (4) shared_outs(%out = %x) -> tensor<4x3xf32> {
        %row = tensor.extract_slice %out[%i, 0] [1, 3] [1, 1] : tensor<4x3xf32> to tensor<3xf32>
        %new = scf.index_switch %i -> tensor<3xf32>
        case 2 { scf.yield %row : tensor<3xf32> }
        default {
          %grown = math.exp %row : tensor<3xf32>
          scf.yield %grown : tensor<3xf32>
        }
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %new into %out[%i, 0] [1, 3] [1, 1]
            : tensor<3xf32> into tensor<4x3xf32>
        }
      }
      return %r : tensor<4x3xf32>
    }""")
    x = floats(5)
    check(model["power"](x, np.int32(4), np.True_), -(x**5), 6)
    check(model["power"](x, np.int32(0), np.False_), x, 0)
    check(model["halve"](np.array([256, 6561], np.float32)), [2, 3], 3)
    x = floats(4, 3)
    check(model["rows"](x), np.where(np.arange(4)[:, None] == 2, x, np.exp(x)))


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("i1", np.True_),
        ("i8", np.int8(-7)),
        ("i64", np.int64(-(2**40) - 2**30 - 5)),
        ("f16", np.float16(-1.5)),
        ("f64", np.float64(-np.pi)),
    ],
)
def test_host_scalars_reach_kernels_exactly(type, value):
    twice = {"i1": "arith.ori", "i": "arith.addi", "f": "arith.addf"}
    model = model_of(f"""
    func.func @main(%a: {type}, %b: {type}) -> tensor<3x{type}> {{
      %sum = {twice.get(type) or twice[type[0]]} %a, %b : {type}
      %r = tensor.splat %sum : tensor<3x{type}>
      return %r : tensor<3x{type}>
    }}""")
    np.testing.assert_array_equal(model(value, value), np.full(3, value + value), strict=True)


def test_scalar_ops_that_back_ends_lack():
    x = np.array([-2.5, -0.5, 0.49999997, 0.5, 1.5, 8, 1000, np.inf, np.nan], np.float32)
    n = np.array([3, -3, 2, -7, 7, 1, 2, 1, 0], np.int32)
    with np.errstate(all="ignore"):
        expected = {
            "math.round %x : !f": np.float32([-3, -1, 0, 1, 2, 8, 1000, np.inf, np.nan]),
            "math.exp2 %x : !f": np.exp2(x),
            "math.log2 %x : !f": np.log2(x),
            "math.log10 %x : !f": np.log10(x),
            "math.fpowi %x, %n : !f, !i": (x**n).astype(np.float32),
            "arith.minnumf %x, %one : !f": np.fmin(x, 1),
            "math.isnan %x : !f": np.isnan(x),
            "math.isinf %x : !f": np.isinf(x),
            "math.isfinite %x : !f": np.isfinite(x),
            "arith.ceildivsi %n, %two : !i": -(-n // 2),
            "arith.ceildivui %n, %two : !i": ((n.view(np.uint32) + 1.0) // 2).astype(np.int32),
        }
    types = ", ".join(f"!{value.dtype.kind}" for value in expected.values())
    lines = "\n".join(f"%{number} = {line}" for number, line in enumerate(expected))
    model = model_of(f"""
    !f = tensor<9xf32>
    !i = tensor<9xi32>
    !b = tensor<9xi1>
    func.func @main(%x: !f, %n: !i) -> ({types}) {{
      %one = arith.constant dense<1.0> : !f
      %two = arith.constant dense<2> : !i
      {lines}
      return {", ".join(f"%{number}" for number in range(len(expected)))} : {types}
    }}""")
    check(model(x, n), *expected.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @f() {\n  call @f() : () -> ()\n  return\n}", r":2:3: .*@f is recursive"),
        (
            "func.func private @g()\nfunc.func @f() {\n call @g() : () -> ()\n return }",
            "@g has no body",
        ),
        ("func.func @f(%x: memref<4xf32>) { return }", "'memref<4xf32>' can't be compiled"),
        ("func.func @f(%x: tensor<4xi3>) { return }", "'tensor<4xi3>' can't be compiled"),
        ("func.func private @f() { return }", "no public function"),
        ("func.func @f() {\n  oops\n}", r".mlir:2:3: custom op 'oops' is unknown\n  oops\n  \^"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(variform.CompileError, match=message):
        compiled(text)


def test_a_float_from_a_host_loop_reaches_a_kernel():
    model = model_of("""
    func.func @main(%start: f32, %count: index) -> tensor<3xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %count step %c1 iter_args(%x = %start) -> f32 {
        %twice = arith.addf %x, %x : f32
        scf.yield %twice : f32
      }
      %y = tensor.splat %r : tensor<3xf32>
      return %y : tensor<3xf32>
    }""")
    np.testing.assert_array_equal(model(1.5, 3), np.float32([12] * 3))
