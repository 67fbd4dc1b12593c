// RUN: variform opt --cse

// CHECK-LABEL: @dominance
// CHECK-NEXT: %[[SUM:.*]] = arith.addi
// CHECK-NEXT: cf.cond_br
// CHECK: arith.muli %[[SUM]], %[[SUM]]
// CHECK: arith.muli %[[SUM]], %[[SUM]]
func.func @dominance(%p: i1, %x: i32, %y: i32) -> i32 {
  %0 = arith.addi %x, %y : i32
  cf.cond_br %p, ^left, ^right
^left:
  %swapped = arith.addi %y, %x : i32
  %1 = arith.muli %0, %swapped : i32
  return %1 : i32
^right:
  %2 = arith.muli %0, %0 : i32
  return %2 : i32
}

// CHECK-LABEL: @regions_and_memory
// CHECK: %[[CHOSEN:.*]] = scf.if
// CHECK: %[[FIRST:.*]] = memref.load
// CHECK-NEXT: memref.store %[[CHOSEN]]
// CHECK-NEXT: %[[SECOND:.*]] = memref.load
// CHECK-NEXT: return %[[CHOSEN]], %[[FIRST]], %[[SECOND]]
func.func @regions_and_memory(%p: i1, %x: i32, %y: i32, %cell: memref<i32>) -> (i32, i32, i32) {
  %0 = scf.if %p -> i32 { scf.yield %x : i32 } else { scf.yield %y : i32 }
  %1 = scf.if %p -> i32 { scf.yield %x : i32 } else { scf.yield %y : i32 }
  %2 = memref.load %cell[] : memref<i32>
  memref.store %0, %cell[] : memref<i32>
  %3 = memref.load %cell[] : memref<i32>
  return %1, %2, %3 : i32, i32, i32
}
