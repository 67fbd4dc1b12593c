func.func @tensors(%a: tensor<4x8xf32>, %d: tensor<?x8xf32>, %v: tensor<4xf32>, %shape: tensor<1xindex>, %i: index, %f: f32) {
  %p = tensor.pad %d nofold low[1, %i] high[0, 2] { ^bb0(%q: index, %r: index): tensor.yield %f : f32 } : tensor<?x8xf32> to tensor<?x?xf32>
  %10 = tensor.collapse_shape %a [[0,1]] : tensor<4x8xf32> into tensor<32xf32>
  %11 = tensor.expand_shape %d [[0],[1,2]] output_shape [%i, 2, 4] : tensor<?x8xf32> into tensor<?x2x4xf32>
  %12 = tensor.concat dim(0) %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %13 = tensor.splat %f[%i] : tensor<?xf32>
  %14 = tensor.generate %i { ^bb0(%q: index): tensor.yield %f : f32 } : tensor<?xf32>
  %15 = tensor.reshape %a(%shape) : (tensor<4x8xf32>, tensor<1xindex>) -> tensor<32xf32>
  %16 = tensor.rank %a : tensor<4x8xf32>
  %empty = tensor.empty(%i) : tensor<?x2xf32>
  %size = tensor.dim %d, %i : tensor<?x8xf32>
  %cast = tensor.cast %a : tensor<4x8xf32> to tensor<*xf32>
  %element = tensor.extract %a[%i, %i] : tensor<4x8xf32>
  %changed = tensor.insert %f into %v[%i] : tensor<4xf32>
  %listed = tensor.from_elements %f, %f : tensor<1x2xf32>
  %row = tensor.extract_slice %d[%i, 0] [1, 4] [1, 2] : tensor<?x8xf32> to tensor<4xf32>
  %whole = tensor.insert_slice %row into %a[0, %i] [4, 1] [1, %i] : tensor<4xf32> into tensor<4x8xf32>
  return
}
