// RUN: variform opt --inline=default-pipeline= --split-input-file --allow-unregistered-dialect --mlir-print-debuginfo

// CHECK: module
// CHECK-NEXT: func.func @several_blocks
// CHECK-NEXT: cf.cond_br %arg0, ^bb1, ^bb2 loc(callsite("branch" at "call"))
// CHECK-NEXT: ^bb1:
// CHECK-NEXT: cf.br ^bb3(%arg1 : i32)
// CHECK-NEXT: ^bb2:
// CHECK-NEXT: cf.br ^bb3(%arg2 : i32)
// CHECK-NEXT: ^bb3(%[[RESULT:.*]]: i32
// CHECK-NEXT: return %[[RESULT]]
func.func private @pick(%c: i1, %a: i32, %b: i32) -> i32 {
  cf.cond_br %c, ^left, ^right loc("branch")
^left:
  return %a : i32
^right:
  return %b : i32
}
func.func @several_blocks(%c: i1, %x: i32, %y: i32) -> i32 {
  %r = call @pick(%c, %x, %y) : (i1, i32, i32) -> i32 loc("call")
  return %r : i32
}

// -----

func.func private @declared()
func.func private @marked() attributes {no_inline} { return }
func.func private @plain() { return }
func.func private @itself() {
  call @itself() : () -> ()
  return
}
func.func private @ping() {
  call @pong() : () -> ()
  return
}
func.func private @pong() {
  call @ping() : () -> ()
  return
}
func.func private @unknown() {
  "other.op"() : () -> ()
  return
}
func.func private @two_blocks() {
  cf.br ^end
^end:
  return
}

// CHECK-LABEL: func.func @calls_that_stay
// CHECK-NEXT: call @declared
// CHECK-NEXT: call @marked
// CHECK-NEXT: call @plain() {no_inline}
// CHECK-NEXT: call @itself
// CHECK-NEXT: call @ping
// CHECK-NEXT: call @unknown
// CHECK-NEXT: scf.if
// CHECK-NEXT: call @two_blocks
func.func @calls_that_stay(%c: i1) {
  call @declared() : () -> ()
  call @marked() : () -> ()
  call @plain() {no_inline} : () -> ()
  call @plain() : () -> ()
  call @itself() : () -> ()
  call @ping() : () -> ()
  call @unknown() : () -> ()
  scf.if %c {
    func.call @two_blocks() : () -> ()
  }
  return
}

// -----

// A function that an attribute names is live. One that only dead ones call is not.
// CHECK-LABEL: module @liveness
// CHECK-NEXT: func.func private @named
// CHECK-NEXT: return
// CHECK-NEXT: }
// CHECK-NEXT: func.func @user
// CHECK-NEXT: return
module @liveness {
  func.func private @dead() {
    call @dead() : () -> ()
    return
  }
  func.func private @named() { return }
  func.func @user() attributes {demo.hooks = [{first = @named}]} {
    call @named() : () -> ()
    return
  }
}
