import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mlir import mlir_opt, parse
from variform.ir.attributes import ElementsAttr, FloatAttr, StringAttr
from variform.ir.builtin import ModuleOp
from variform.ir.diagnostics import IRError
from variform.ir.lexer import NESTING_LIMIT
from variform.ir.locations import CallSiteLocation, FileLocation, FusedLocation, NameLocation
from variform.ir.printer import print_op
from variform.ir.types import F32, FLOAT_TYPES, TensorType

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def reread(attribute, **options):
    module = ModuleOp.empty()
    module.attributes["test.value"] = attribute
    resources = {}
    text = print_op(module, resources=resources, **options)
    return parse(text, resources={} if options else resources).attributes["test.value"]


@QUICK
@given(st.floats(allow_nan=False), st.sampled_from(FLOAT_TYPES))
def test_floats_keep_their_bits(value, type):
    assert reread(attribute := FloatAttr.of(value, type)) is attribute


@QUICK
@given(st.text())
def test_strings_keep_their_characters(text):
    assert reread(StringAttr(text)) is StringAttr(text)


def test_large_constants_are_resources():
    weights = ElementsAttr.of(TensorType((100, 100), F32), np.arange(10_000).reshape(100, 100))
    assert len(str(weights)) < 80
    assert reread(weights) is weights
    assert reread(weights, embed_resources=True) is weights


def test_crlf_and_a_byte_order_mark():
    text = "// A comment.\nfunc.func @f() {\n  return\n}\n"
    module = parse("\ufeff" + text.replace("\n", "\r\n"), filename="a.mlir")
    assert print_op(module) == print_op(parse(text))
    assert module.walk()[-1].location == FileLocation("a.mlir", 3, 3)


def test_locations_and_their_aliases():
    module = parse("""
    #early = loc("a.py":1:2 to 3:4)
    func.func @f(%x: i32 loc(#late)) {
      return loc(fused<"why">[#early, "node"(#early)])
    } loc(#late)
    #late = loc(callsite(#early at "caller"))
    """)
    function, place = module.body.first, FileLocation("a.py", 1, 2)
    assert function.location is CallSiteLocation(place, NameLocation("caller"))
    assert function.entry.arguments[0].location is function.location
    assert function.entry.last.location is FusedLocation((place, NameLocation("node", place)))


def test_unregistered_ops_types_and_attributes_pass_through():
    text = """
    %0:2 = "other.op"() <{mode = #other.mode<a -> [b]>}> ({
    ^entry(%x: !other.type<"}">):
      "other.jump"(%x)[^next] : (!other.type<"}">) -> ()
    ^next:
      "other.end"() : () -> ()
    }, {}) {flag} : () -> (i1, tensor<2x!other.bare>)
    """
    flag = "--allow-unregistered-dialect"
    assert mlir_opt(print_op(parse(text, allow_unregistered=True)), flag) == mlir_opt(text, flag)
    with pytest.raises(IRError, match="allow-unregistered-dialect"):
        parse(text)


def chained_aliases(count, element):
    lines = [f"#a{n + 1} = {element.format(f'#a{n}')}" for n in range(count)]
    return "\n".join(["#a0 = 1", *lines])


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 10**5,
        '"a.b"() (' + '{ "a.b"() (' * 10**5,
        "#a = " + "[" * 10**5,
        "#a = " + "{a = " * 10**5,
        "#a = dense<" + "[" * 10**5,
        "!a = " + "tuple<" * 10**5,
        "!a = " + "(" * 10**5,
        "#a = loc(" + "callsite(" * 10**5,
        "#a = affine_map<(i) -> (" + "(-" * 10**5,
        "#a = affine_map<(i)[n] -> (i" + " floordiv n" * 10**5,
        chained_aliases(1000, "[{}]"),
    ],
    ids=lambda text: text[:16],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(IRError, match=f"limit of {NESTING_LIMIT} levels"):
        parse(text, allow_unregistered=True)


def test_nesting_up_to_the_limit_works():
    depth = NESTING_LIMIT - 1
    text = "func.func @f(%p: i1) {" + "scf.if %p {" * depth + "}" * depth + "return }"
    assert print_op(parse(text).clone()).count("scf.if") == depth


def test_aliases_cannot_explode():
    with pytest.raises(IRError, match="expands to too much text"):
        parse(chained_aliases(40, "[{0}, {0}]"))
