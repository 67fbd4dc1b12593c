"""Host programs written as text."""

from variform.dialects.registry import STANDARD_DIALECTS
from variform.ir.context import Context
from variform.ir.parser import parse_module

CONTEXT = Context(STANDARD_DIALECTS)

# Two kernels on vectors of one length: a - b / 2, and a copy of `a`'s second half into `b`'s first.
_KERNELS = """
func.func private @mix(%n: index, %a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32>
    attributes {flow.kernel = #flow.kernel<elementwise>} {
  %x = "flow.tie_shape"(%a, %n) : (tensor<?xf32>, index) -> tensor<?xf32>
  %y = "flow.tie_shape"(%b, %n) : (tensor<?xf32>, index) -> tensor<?xf32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %r = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%x, %y : tensor<?xf32>, tensor<?xf32>) outs(%empty : tensor<?xf32>) {
  ^bb0(%p: f32, %q: f32, %unused: f32):
    %half = arith.constant 0.5 : f32
    %scaled = arith.mulf %q, %half : f32
    %difference = arith.subf %p, %scaled : f32
    linalg.yield %difference : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}
func.func private @put(%n: index, %h: index, %a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32>
    attributes {flow.kernel = #flow.kernel<elementwise>} {
  %x = "flow.tie_shape"(%a, %n) : (tensor<?xf32>, index) -> tensor<?xf32>
  %y = "flow.tie_shape"(%b, %n) : (tensor<?xf32>, index) -> tensor<?xf32>
  %part = tensor.extract_slice %x[%h] [%h] [1] : tensor<?xf32> to tensor<?xf32>
  %empty = tensor.empty(%h) : tensor<?xf32>
  %copy = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%part : tensor<?xf32>) outs(%empty : tensor<?xf32>) {
  ^bb0(%p: f32, %unused: f32):
    linalg.yield %p : f32
  } -> tensor<?xf32>
  %r = tensor.insert_slice %copy into %y[0] [%h] [1] : tensor<?xf32> into tensor<?xf32>
  return %r : tensor<?xf32>
}
"""
VECTOR = "tensor<?xf32>"


def parse(text):
    return parse_module(text, CONTEXT)


def _dispatch(kernel, sizes, tensors, tied, length):
    counts = f"operandSegmentSizes = array<i32: {len(sizes)}, 2, 1>"
    types = ", ".join(["index"] * len(sizes) + [VECTOR, VECTOR, "index"])
    return (
        f'"flow.dispatch"({", ".join([*sizes, *tensors, length])})'
        f" <{{kernel = @{kernel}, {counts}, tied = array<i64: {tied}>}}> : ({types}) -> {VECTOR}"
    )


def mix(a, b, length="%n"):
    return _dispatch("mix", [length], [a, b], -1, length)


def put(a, b):
    return _dispatch("put", ["%n", "%h"], [a, b], 1, "%n")


def vector_program(body, results):
    """Dispatch-level IR on the vectors %x and %y. Their length is %n, and half of it is %h."""

    def described(name):
        return f'{VECTOR} {{flow.name = "{name}", flow.dtype = "float32", flow.dims = ["n"]}}'

    outputs = ", ".join(described(f"out{number}") for number in range(len(results)))
    return parse(f"""
    #same = affine_map<(d0) -> (d0)>
    module {{ module @cpu attributes {{flow.family = "cpu"}} {{
      func.func @main(%x: {described("x")}, %y: {described("y")}) -> ({outputs}) {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %n = tensor.dim %x, %c0 : {VECTOR}
        %h = arith.floordivsi %n, %c2 : index
        {body}
        return {", ".join(results)} : {", ".join([VECTOR] * len(results))}
      }}
      {_KERNELS}
    }} }}""")
