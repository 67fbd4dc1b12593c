// RUN: variform opt --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error@below {{use of undeclared SSA value name}}
  %0 = arith.addi %x, %x : i32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{redefinition of SSA value '%x'}}
  %x = arith.addi %x, %x : i32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{expects different type than prior uses: 'i64' vs 'i32'}}
  %0 = arith.addi %x, %x : i64
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{defines 1 results but was provided 2 to bind}}
  %0:2 = arith.addi %x, %x : i32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{reference to invalid result number}}
  %0 = arith.addi %x#1, %x : i32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{expected ':'}}
  %0 = arith.addi %x, %x
  return
}

// -----

func.func @f() {
  // expected-error@below {{integer constant out of range}}
  %0 = arith.constant 256 : i8
  return
}

// -----

func.func @f() {
  // expected-error@below {{unexpected decimal integer literal}}
  %0 = arith.constant 1 : f32
  return
}

// -----

func.func @f() {
  // expected-error@below {{does not match type}}
  %0 = arith.constant dense<[1, 2]> : tensor<3xi8>
  return
}

// -----

func.func @f() {
  // expected-error@below {{no resource named 'gone'}}
  %0 = arith.constant dense_resource<gone> : tensor<3xi8>
  return
}

// -----

func.func @f() {
  // expected-error@below {{unregistered dialect}}
  "other.op"() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error@below {{unregistered operation 'arith.nothing'}}
  "arith.nothing"() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error@below {{reference to an undefined block}}
  cf.br ^nowhere
}

// -----

// expected-error@below {{non-affine expression}}
#map = affine_map<(i, j) -> (i * j)>

// -----

// expected-error@below {{undefined symbol alias id 'missing'}}
func.func private @f(!missing)

// -----

// expected-error@below {{duplicate key 'a'}}
#entries = {a = 1, a = 2}

// -----

// expected-error@below {{custom op 'func' is unknown}}
func @f()

// -----

func.func @f(%x: i32) {
  // expected-error@below {{operand #0 does not dominate this use}}
  %0 = arith.addi %1, %x : i32
  // expected-note@below {{operand defined here}}
  %1 = arith.addi %x, %x : i32
  return
}

// -----

func.func @f(%p: i1, %x: i32) {
  cf.cond_br %p, ^left, ^join
^left:
  // expected-note@below {{operand defined here}}
  %0 = arith.addi %x, %x : i32
  cf.br ^join
^join:
  // expected-error@below {{does not dominate this use}}
  %1 = arith.addi %0, %x : i32
  return
}

// -----

func.func @f(%x: i32) {
  "builtin.module"() ({
    // expected-error@below {{using value defined outside the region}}
    %0 = arith.addi %x, %x : i32
  }) : () -> ()
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{block with no terminator}}
  %0 = arith.addi %x, %x : i32
}

// -----

func.func @f() {
  // expected-error@below {{must be the last operation}}
  return
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{expected 2 operands, but found 1}}
  %0 = "arith.addi"(%x) : (i32) -> i32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{requires attribute 'predicate'}}
  %0 = "arith.cmpi"(%x, %x) : (i32, i32) -> i1
  return
}

// -----

// expected-note@below {{see existing symbol definition here}}
func.func private @f()
// expected-error@below {{redefinition of symbol named 'f'}}
func.func private @f()

// -----

// expected-error@below {{cannot have public visibility}}
func.func @f()

// -----

// expected-error@below {{arguments may only have dialect attributes}}
func.func private @f(i32 {plain})

// -----

// expected-error@below {{requires attribute 'function_type'}}
"func.func"() ({}) {sym_name = "f", type = () -> ()} : () -> ()

// -----

// expected-error@below {{same number of elements}}
"func.func"() ({}) {sym_name = "f", sym_visibility = "private", function_type = () -> (), arg_attrs = [{}]} : () -> ()

// -----

// expected-error@below {{entry block must have 1 arguments}}
"func.func"() <{sym_name = "f", function_type = (i32) -> ()}> ({
  func.return
}) : () -> ()
