// RUN: variform opt --resolve-sizes

// The sum's size is traced to the first input's, and the two inputs must agree.
// CHECK-LABEL: func.func @sizes
// CHECK: %[[EQUAL:[a-z0-9]+]] = arith.cmpi eq
// CHECK-NEXT: cf.assert %[[EQUAL]]
// CHECK: linalg.generic
// CHECK: %[[SIZE:[a-z0-9]+]] = tensor.dim %arg0
// CHECK-NEXT: tensor.empty(%[[SIZE]])
func.func @sizes(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %sum_empty = tensor.empty(%n) : tensor<?xf32>
  %sum = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%sum_empty : tensor<?xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %r = arith.addf %p, %q : f32
    linalg.yield %r : f32
  } -> tensor<?xf32>
  %again = tensor.dim %sum, %c0 : tensor<?xf32>
  %y = tensor.empty(%again) : tensor<?xf32>
  return %y : tensor<?xf32>
}
