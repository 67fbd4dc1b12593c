// RUN: variform opt --decompose --drop-unit-dims --form-kernels --fuse-attention --outline-kernels

// Equal kernels are merged.
// CHECK-LABEL: func.func @twice
// CHECK-COUNT-2: kernel = @elementwise_0,
func.func @twice(%x: tensor<8xf32>) -> tensor<8xf32> {
  %e_empty = tensor.empty() : tensor<8xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%e_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%e : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// A product and its epilogue are one dispatch.
// CHECK-LABEL: func.func @dense
// CHECK-NEXT: kernel = @contraction_1,
// CHECK-NEXT: return
func.func @dense(%a: tensor<8x4xf32>, %b: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %m_empty = tensor.empty() : tensor<8x16xf32>
  %m_zero = arith.constant 0.0 : f32
  %m_start = linalg.fill ins(%m_zero : f32) outs(%m_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %m = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x4xf32>, tensor<4x16xf32>) outs(%m_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  %y_empty = tensor.empty() : tensor<8x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%m : tensor<8x16xf32>) outs(%y_empty : tensor<8x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.tanh %p : f32
    linalg.yield %r : f32
  } -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// The group's family is the kernel's.
// CHECK-LABEL: func.func @attention
// CHECK-NEXT: kernel = @attention_2,
// CHECK-NEXT: return
func.func @attention(%query: tensor<8x4xf32>, %keys: tensor<4x16xf32>, %values: tensor<16x4xf32>) -> tensor<8x4xf32> {
  %scores_empty = tensor.empty() : tensor<8x16xf32>
  %scores_zero = arith.constant 0.0 : f32
  %scores_start = linalg.fill ins(%scores_zero : f32) outs(%scores_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %scores = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%query, %keys : tensor<8x4xf32>, tensor<4x16xf32>) outs(%scores_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  %weights_empty = tensor.empty() : tensor<8x16xf32>
  %weights = linalg.softmax dimension(1) ins(%scores : tensor<8x16xf32>) outs(%weights_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %y_empty = tensor.empty() : tensor<8x4xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x4xf32>) -> tensor<8x4xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%weights, %values : tensor<8x16xf32>, tensor<16x4xf32>) outs(%y_start : tensor<8x4xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// A window makes a convolution. Each kernel's attribute has the word that its name has.
// CHECK-LABEL: func.func @window
// CHECK-NEXT: kernel = @convolution_3,
// CHECK: private @elementwise_0({{.*}} {flow.kernel = #flow.kernel<elementwise>}
// CHECK: private @contraction_1({{.*}} {flow.kernel = #flow.kernel<contraction>}
// CHECK: private @attention_2({{.*}} {flow.kernel = #flow.kernel<attention>}
// CHECK: private @convolution_3({{.*}} {flow.kernel = #flow.kernel<convolution>}
func.func @window(%image: tensor<6x6x2xf32>, %w: tensor<3x3x2x16xf32>) -> tensor<4x4x16xf32> {
  %y_empty = tensor.empty() : tensor<4x4x16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x4x16xf32>) -> tensor<4x4x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(y, x, f, u, v, c) -> (y + u, x + v, c)>, affine_map<(y, x, f, u, v, c) -> (u, v, c, f)>, affine_map<(y, x, f, u, v, c) -> (y, x, f)>], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}
      ins(%image, %w : tensor<6x6x2xf32>, tensor<3x3x2x16xf32>) outs(%y_start : tensor<4x4x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x4x16xf32>
  return %y : tensor<4x4x16xf32>
}
