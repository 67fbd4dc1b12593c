// RUN: variform opt --transform-interpreter --canonicalize

// Tiles of 4 and the last one, of 2, each get code that knows its size.
// CHECK-LABEL: func.func @remainder
// CHECK: %[[FOUR:[a-z0-9]+]] = arith.constant 4 : index
// CHECK: %[[TWO:[a-z0-9]+]] = arith.constant 2 : index
// CHECK: scf.if
// CHECK: tensor.extract_slice %arg0[{{.*}}] [%[[FOUR]]] [1]
// CHECK: } else {
// CHECK: tensor.extract_slice %arg0[{{.*}}] [%[[TWO]]] [1]
func.func @remainder(%x: tensor<10xf32>) -> tensor<10xf32> {
  %y_empty = tensor.empty() : tensor<10xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<10xf32>) outs(%y_empty : tensor<10xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<10xf32>
  return %y : tensor<10xf32>
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    %kernel = transform.structured.match ops{["func.func"]} in %module : (!op) -> !op
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %tile, %loops = transform.variform.tile %root tile_sizes [4] : (!op) -> (!op, !op)
    transform.variform.specialize %loops : (!op) -> ()
    transform.yield
  }
}
