// RUN: variform opt --version-short-axes

// CHECK-LABEL: func.func @planes
// CHECK: scf.if
// CHECK: -> tensor<2x40xf32>
// CHECK: scf.if
// CHECK: -> tensor<3x40xf32>
// CHECK: scf.if
// CHECK: -> tensor<4x40xf32>
// CHECK: } else {
// CHECK: linalg.generic
// CHECK: -> tensor<?x40xf32>
func.func @planes(%x: tensor<40x?xf32>) -> tensor<?x40xf32> {
  %one = arith.constant 1 : index
  %colours = tensor.dim %x, %one : tensor<40x?xf32>
  %empty = tensor.empty(%colours) : tensor<?x40xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(c, i) -> (i, c)>, affine_map<(c, i) -> (c, i)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<40x?xf32>) outs(%empty : tensor<?x40xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<?x40xf32>
  return %y : tensor<?x40xf32>
}
