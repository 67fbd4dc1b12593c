// RUN: variform opt --canonicalize

// CHECK-LABEL: @identities
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0.000000e+00 : f32
// CHECK-NEXT: %[[FIVE:.*]] = arith.constant 5 : i32
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %arg0, %[[FIVE]]
// CHECK-NEXT: %[[KEPT:.*]] = arith.addf %arg1, %[[ZERO]]
// CHECK-NEXT: return %[[SUM]], %[[KEPT]], %arg1
func.func @identities(%x: i32, %f: f32) -> (i32, f32, f32) {
  %two = arith.constant 2 : i32
  %three = arith.constant 3 : i32
  %0 = arith.addi %two, %x : i32
  %1 = arith.addi %0, %three : i32
  // Adding 0.0 changes -0.0, and adding -0.0 changes nothing.
  %zero = arith.constant 0.0 : f32
  %minus = arith.constant -0.0 : f32
  %2 = arith.addf %f, %zero : f32
  %3 = arith.addf %f, %minus : f32
  return %1, %2, %3 : i32, f32, f32
}

// CHECK-LABEL: @not_folded
// CHECK: arith.divsi
// CHECK: arith.divui
// CHECK: arith.maxsi
func.func @not_folded() -> (i32, i3, i1) {
  %zero = arith.constant 0 : i32
  %0 = arith.divsi %zero, %zero : i32
  %seven = arith.constant 7 : i3
  %two = arith.constant 2 : i3
  %1 = arith.divui %seven, %two : i3
  %true = arith.constant true
  %false = arith.constant false
  %2 = arith.maxsi %true, %false : i1
  return %0, %1, %2 : i32, i3, i1
}

// CHECK-LABEL: @tensors
// CHECK-NEXT: %[[R:.*]] = arith.constant dense<{{.}}[2, 6]]> : tensor<1x2xi32>
// CHECK-NEXT: return %[[R]], %arg0
func.func @tensors(%n: index) -> (tensor<1x2xi32>, index) {
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %0 = tensor.from_elements %one, %three : tensor<2xi32>
  %1 = arith.addi %0, %0 : tensor<2xi32>
  %2 = tensor.expand_shape %1 [[0, 1]] output_shape [1, 2] : tensor<2xi32> into tensor<1x2xi32>
  %axis = arith.constant 0 : index
  %empty = tensor.empty(%n, %n) : tensor<?x?xf32>
  %row = tensor.extract_slice %empty[0, 0] [1, %n] [1, 1] : tensor<?x?xf32> to tensor<?xf32>
  %size = tensor.dim %row, %axis : tensor<?xf32>
  return %2, %size : tensor<1x2xi32>, index
}

func.func private @effect(i32)

// CHECK-LABEL: @known_switch
// CHECK-NEXT: call @effect(%arg1)
// CHECK-NEXT: return
func.func @known_switch(%x: i32, %y: i32) {
  %selector = arith.constant 4 : index
  scf.index_switch %selector
  case 4 {
    func.call @effect(%y) : (i32) -> ()
    scf.yield
  }
  default {
    func.call @effect(%x) : (i32) -> ()
    scf.yield
  }
  return
}

// CHECK-LABEL: @redundant_case
// CHECK-NEXT: scf.index_switch %arg0 -> i32
// CHECK-NEXT: case 2 {
// CHECK-NEXT: scf.yield %arg2 : i32
// CHECK-NEXT: }
// CHECK-NEXT: default {
func.func @redundant_case(%selector: index, %x: i32, %y: i32) -> (i32, i32) {
  %r:2 = scf.index_switch %selector -> i32, i32
  case 1 { scf.yield %x, %x : i32, i32 }
  case 2 { scf.yield %y, %x : i32, i32 }
  default { scf.yield %x, %x : i32, i32 }
  return %r#0, %r#1 : i32, i32
}

// CHECK-LABEL: @loops
// CHECK-NEXT: %[[SQUARE:.*]] = arith.muli %arg0, %arg0
// CHECK-NEXT: return %[[SQUARE]], %arg0
func.func @loops(%x: i32, %n: index) -> (i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %once = scf.for %i = %c0 to %c1 step %c1 iter_args(%y = %x) -> i32 {
    %square = arith.muli %y, %y : i32
    scf.yield %square : i32
  }
  %unchanged = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> i32 {
    scf.yield %y : i32
  }
  return %once, %unchanged : i32, i32
}

// A loop that becomes unreachable goes, though its blocks still branch to each other.
// CHECK-LABEL: @dead_loop
// CHECK-NEXT: return %arg0
// CHECK-NEXT: }
func.func @dead_loop(%x: i32) -> i32 {
  %false = arith.constant false
  %one = arith.constant 1 : i32
  cf.cond_br %false, ^head(%x : i32), ^exit
^head(%y: i32):
  %next = arith.addi %y, %one : i32
  cf.br ^latch
^latch:
  cf.br ^head(%next : i32)
^exit:
  return %x : i32
}
