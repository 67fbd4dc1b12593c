// RUN: variform opt --extension tests.support.kernel_passes:EXTENSION --transform-interpreter --lower-to-4-lanes --cse

// A row of six is a whole vector and a masked one. Its scale is loaded once and broadcast.
// CHECK-LABEL: func.func @broadcast
// CHECK: vector.load %arg0
// CHECK: vector.maskedload %arg0
// CHECK: %[[SCALE:[a-z0-9]+]] = memref.load %arg1
// CHECK: %[[LANES:[a-z0-9]+]] = vector.broadcast %[[SCALE]] : f32 to vector<4xf32>
// CHECK-COUNT-2: arith.mulf {{.*}}, %[[LANES]] : vector<4xf32>
// CHECK: vector.store
// CHECK-NEXT: vector.maskedstore
func.func @broadcast(%x: tensor<2x6xf32>, %scale: tensor<2xf32>) -> tensor<2x6xf32> {
  %y_empty = tensor.empty() : tensor<2x6xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x, %scale : tensor<2x6xf32>, tensor<2xf32>) outs(%y_empty : tensor<2x6xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %r = arith.mulf %p, %q : f32
    linalg.yield %r : f32
  } -> tensor<2x6xf32>
  return %y : tensor<2x6xf32>
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    %kernel = transform.structured.match ops{["func.func"]} in %module : (!op) -> !op
    %root = transform.variform.match_root %kernel : (!op) -> !op
    transform.variform.vectorize %root : (!op) -> ()
    transform.yield
  }
}
