// RUN: variform opt --merge-narrow-loops

// Three planes become pixels of three colours, in one loop.
// CHECK-DAG: affine_map<(d0) -> (d0 mod 3, d0 floordiv 3)>
// CHECK-LABEL: func.func @interleave
// CHECK: linalg.generic
// CHECK: -> tensor<120xf32>
func.func @interleave(%x: tensor<3x40xf32>) -> tensor<40x3xf32> {
  %empty = tensor.empty() : tensor<40x3xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, c) -> (c, i)>, affine_map<(i, c) -> (i, c)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<3x40xf32>) outs(%empty : tensor<40x3xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<40x3xf32>
  return %y : tensor<40x3xf32>
}
