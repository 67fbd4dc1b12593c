"""Every op that we share with MLIR passes between us and mlir-opt, both ways and in both forms."""

from pathlib import Path

import pytest

from tests.support.mlir import mlir_opt, parse
from variform.dialects import arith
from variform.dialects.linalg import contractions, named
from variform.frontends.extension import context_with
from variform.ir.affine import AffineMap
from variform.ir.printer import print_op

# gpu and spirv are checked with the code that makes them.
SHARED = (
    "arith",
    "builtin",
    "cf",
    "func",
    "linalg",
    "math",
    "memref",
    "scf",
    "tensor",
    "transform",
    "vector",
)
OPS = [
    op
    for dialect in map(context_with(()).dialect, SHARED)
    for op in dialect.ops
    if not op.name.startswith("transform.variform.")
]


def uniform_ops():
    lines = []
    for op in OPS:
        if issubclass(op, arith.FloatUnaryOp):
            lines.append(f"{op.name} %f fastmath<nnan> : f32")
        elif issubclass(op, arith.FloatBinaryOp):
            lines.append(f"{op.name} %f, %f : f32")
        elif issubclass(op, arith.IntegerBinaryOp):
            lines.append(f"{op.name} %i, %i : vector<2xi16>")
    return "\n".join(["func.func @f(%f: f32, %i: vector<2xi16>) {", *lines, "return }"])


def named_op(op):
    """A function that returns the result of a linalg op whose name implies its body."""
    attributes = ""
    if issubclass(op, named.PointwiseOp):
        types = ["tensor<3xi8>" if "unsigned" in op.function else "tensor<3xf32>"]
        types *= named.scalars.operand_count(op.function) + 1
        types[0] = "tensor<3xi1>" if op.function == "select" else types[0]
    else:
        # Each loop has a size of its own, so that no two can be confused.
        operands = [axes.split() for axes in op.indices.split(",")]
        sizes = {axis: 2 + "bncfgmkhijzyx".find(axis) for axes in operands for axis in axes}
        shapes = ("".join(f"{99 if '+' in a else sizes[a]}x" for a in axes) for axes in operands)
        types = [f"tensor<{shape}f32>" for shape in shapes]
        if issubclass(op, contractions.WindowOp):
            steps = f"tensor<{op.indices.count('+')}xi64>"
            attributes = f"{{strides = dense<2> : {steps}, dilations = dense<3> : {steps}}}"
    *inputs, output = (f"%a{position}" for position in range(len(types)))
    arguments = ", ".join(f"%a{position}: {type}" for position, type in enumerate(types))
    return f"""func.func @{op.__name__}({arguments}) -> {types[-1]} {{
      %0 = {op.name} {attributes} ins({", ".join(inputs)} : {", ".join(types[:-1])})
        outs({output} : {types[-1]}) -> {types[-1]}
      return %0 : {types[-1]}
    }}"""


TEXTS = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("upstream/*"))}
TEXTS["uniform"] = uniform_ops()
TEXTS["named"] = "\n".join(
    named_op(op)
    for op in OPS
    if issubclass(op, named.NamedOp) and {"function", "indices"} & {*vars(op)}
)


def test_the_texts_hold_every_shared_op():
    seen = {type(op) for text in TEXTS.values() for op in parse(text).walk()}
    assert [op.name for op in OPS if op not in seen] == []


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
@pytest.mark.parametrize("name", TEXTS)
def test_mlir_reads_what_we_print(name, generic):
    printed = print_op(parse(TEXTS[name]), generic=generic)
    assert print_op(parse(printed), generic=generic) == printed
    # MLIR keeps the order of a sum's terms, and we have one order for them.
    assert print_op(parse(mlir_opt(printed))) == print_op(parse(TEXTS[name]))
    if name != "builtin":
        assert mlir_opt(printed) == mlir_opt(TEXTS[name])


@pytest.mark.parametrize("flag", ["", "--mlir-print-op-generic", "--mlir-print-debuginfo"])
@pytest.mark.parametrize("name", TEXTS)
def test_we_read_what_mlir_prints(name, flag):
    theirs = mlir_opt(TEXTS[name], *flag.split())
    assert print_op(parse(theirs)) == print_op(parse(TEXTS[name]))


def test_named_ops_mean_what_mlir_says():
    """The maps, up to the order of the loops, and the bodies."""
    theirs = parse(mlir_opt(TEXTS["named"], "--linalg-generalize-named-ops"))
    for function, expected in zip(parse(TEXTS["named"]).body, theirs.body, strict=True):
        generics = function.entry.first.generalized(), expected.entry.terminator.previous
        assert meaning(generics[0]) == meaning(generics[1]), function.sym_name


def meaning(generic):
    # A loop is known by the axes that it alone indexes.
    places = [
        [
            (at, map.positions.index(loop))
            for at, map in enumerate(generic.maps())
            if loop in map.positions
        ]
        for loop in range(generic.loop_count)
    ]
    order = sorted(range(generic.loop_count), key=places.__getitem__)
    renumbered = AffineMap.selecting(generic.loop_count, order).inverse()
    maps = [map.after(renumbered) for map in generic.maps()]
    body = [
        (op.name, [v.index if v.producer is None else v.producer.name for v in op.operands])
        for op in generic.body
        if not isinstance(op, arith.ConstantOp)
    ]
    return maps, [generic.iterator_types[loop] for loop in order], body


def test_large_constants_pass_as_resources():
    numbers = list(range(300))
    text = f"func.func @f() {{ arith.constant dense<{numbers}> : tensor<300xi16> return }}"
    printed = print_op(parse(text), embed_resources=True)
    assert "dense_resource" in printed
    bits = [number % 3 == 0 for number in numbers]
    flags = text.replace(str(numbers), str(bits).lower()).replace("i16", "i1")
    for given, values in (printed, numbers), (text, numbers), (flags, bits):
        constant = parse(mlir_opt(given)).find_all(arith.ConstantOp)[0]
        assert constant.value.array.tolist() == values
