"""A dialect from outside: its syntax, its inliner hooks and its conversion."""

from typing import Literal

import pytest

from variform.dialects import arith, func, scf
from variform.dialects.registry import STANDARD_DIALECTS
from variform.ir import fields
from variform.ir.attributes import UNIT, IntegerAttr, StringAttr
from variform.ir.builtin import UnrealizedConversionCastOp
from variform.ir.context import Context, Dialect
from variform.ir.conversion import (
    SIGNATURE_CONVERSION,
    ConversionPattern,
    ConversionTarget,
    TypeConverter,
    apply_conversion,
    convert_types,
)
from variform.ir.core import Operation
from variform.ir.diagnostics import IRError
from variform.ir.functions import CallLike, FunctionLike
from variform.ir.inlining import InlineAnywhere
from variform.ir.interning import Type
from variform.ir.parser import parse_module
from variform.ir.printer import print_op
from variform.ir.traits import Pure, SameOperandsAndResultType, Terminator
from variform.ir.types import I1, I64, INDEX
from variform.ir.verifier import verify
from variform.transforms.inline import inline_calls


class MoneyType(Type):
    name = "toy.money"
    currency: Literal["eur", "usd"]
    coins: tuple[int | None, ...] = ()


class AddOp(Pure, SameOperandsAndResultType):
    name = "toy.add"
    lhs = fields.Operand(MoneyType)
    rhs = fields.Operand(MoneyType)
    result = fields.Result()
    syntax = "$lhs `+` $rhs"


class OptionsOp(Operation):
    name = "toy.options"
    mode = fields.Attr(fields.numbered_enum("fast", "slow"))
    first = fields.OptionalOperand()
    sizes = fields.Operands(INDEX)
    static_sizes = fields.Attr(fields.INT64S)
    is_loud = fields.Flag("loud")
    result = fields.Result(I1)
    syntax = """
        $mode (`from` `(` typed($first)^ `)`)? mixed($sizes, $static_sizes) (`loud` $is_loud^)?
        attr-dict
    """


class RoutineOp(FunctionLike):
    name = "toy.routine"


class GiveOp(Terminator):
    name = "toy.give"
    values = fields.Operands()
    syntax = "typed($values)"


class InvokeOp(CallLike):
    name = "toy.invoke"
    outputs = fields.Results()
    syntax = "$callee `(` $arguments `)` `->` type($outputs)"


class SealedOp(Operation):
    name = "toy.sealed"
    body = fields.Body()
    syntax = "$body"


class ToyInliner(InlineAnywhere):
    def can_inline_call(self, call, callee, cloned):
        return True

    def should_analyze_recursively(self, op):
        return not isinstance(op, SealedOp)

    def cast_for_call(self, value, type):
        return arith.IndexCastOp(value, type=type) if INDEX in (value.type, type) else None

    def handle_argument(self, builder, value, attributes):
        return builder.emit(arith.MulIOp(value, value)) if attributes.get("toy.square") else value

    def process_inlined_blocks(self, call, blocks):
        blocks[0].first.attributes["toy.from"] = StringAttr(call.callee)


def read(text, inliner=None):
    dialect = Dialect.of_module("toy", globals(), inliner)
    context = Context([*STANDARD_DIALECTS, dialect], allow_unregistered=True)
    return parse_module(text, context), context


def test_syntax_follows_from_the_declaration():
    text = """module {
  func.func @f(%arg0: !toy.money<eur, [1, ?]>, %arg1: index) {
    %0 = toy.add %arg0 + %arg0
    %1 = toy.options slow from(%0 : !toy.money<eur, [1, ?]>) [%arg1, 4] loud {note = "x"}
    %2 = toy.options fast []
    return
  }
}
"""
    module, context = read(text)
    assert print_op(module) == text
    assert print_op(parse_module(print_op(module, generic=True), context)) == text
    full, bare = module.find_all(OptionsOp)
    assert (full.mode, full.is_loud, len(full.sizes), bare.first) == ("slow", True, 1, None)
    # A form with no attr-dict can't say this, so the generic one does.
    module.find_all(AddOp)[0].attributes["extra"] = UNIT
    assert '"toy.add"(%arg0, %arg0) {extra}' in print_op(module)


def test_contexts_are_independent():
    text = "func.func private @f(!toy.money<usd>)"
    read(text)
    with pytest.raises(IRError, match="unregistered dialect `toy`"):
        parse_module(text, Context(STANDARD_DIALECTS))
    with pytest.raises(IRError, match=r"custom op 'func\.func' is unknown"):
        parse_module(text, Context())


CALLS = """
toy.routine private @r(%x: i32 {toy.square}) -> i32 {
  toy.sealed { "unknown.op"() : () -> () }
  toy.give %x : i32
}
func.func @f(%i: index, %x: f32) -> index {
  %0 = toy.invoke @r(%i) -> index
  %1 = toy.invoke @r(%x) -> index
  return %0 : index
}"""


def test_inliner_hooks():
    module, context = read(CALLS, ToyInliner())
    inline_calls(module, context, simplify=False)
    verify(module)
    body = list(module.symbols()["f"].entry)
    # Nothing casts the second call's f32, so that call stays.
    names = ["index_cast", "muli", "sealed", "index_cast", "invoke", "return"]
    assert [op.name.partition(".")[2] for op in body] == names
    assert body[2].attributes["toy.from"] is StringAttr("r")
    assert body[3].operands == body[1].results


def test_a_dialect_without_hooks_blocks_inlining():
    module, context = read(CALLS)
    before = print_op(module)
    inline_calls(module, context, simplify=False)
    assert print_op(module) == before


MONEY = """
!m = !toy.money<eur>
toy.routine private @declared(!m) -> !m
func.func @f(%p: i1, %a: !m) -> !m {
  %0 = toy.add %a + %a
  %1 = scf.if %p -> !m { scf.yield %0 : !m } else { scf.yield %a : !m }
  return %1 : !m
}"""
CENTS = TypeConverter(lambda type: I64 if isinstance(type, MoneyType) else None)


def lower_add(op, adaptor, rewriter):
    assert (op.lhs.type, adaptor.lhs.type) == (MoneyType("eur"), I64)
    rewriter.replace(op, [rewriter.emit(arith.AddIOp(adaptor.lhs, adaptor.rhs))])
    return True


def test_full_conversion():
    module, _ = read(MONEY)
    target = ConversionTarget(illegal=[AddOp], legal_if={Operation: CENTS.is_legal})
    patterns = [ConversionPattern(AddOp, lower_add), SIGNATURE_CONVERSION]
    patterns += [
        ConversionPattern(k, convert_types) for k in (scf.IfOp, scf.YieldOp, func.ReturnOp)
    ]
    apply_conversion(module, target, patterns, CENTS)
    expected = MONEY.replace("!toy.money<eur>", "i64").replace(
        "toy.add %a + %a", "arith.addi %a, %a : i64"
    )
    assert print_op(module) == print_op(read(expected)[0])


def test_partial_conversion_leaves_casts_and_a_full_one_fails():
    target, patterns = ConversionTarget(["arith"], [AddOp]), [ConversionPattern(AddOp, lower_add)]
    module, _ = read(MONEY)
    apply_conversion(module, target, patterns, CENTS, partial=True)
    verify(module)
    assert {c.results[0].type for c in module.find_all(UnrealizedConversionCastOp)} == {
        I64,
        MoneyType("eur"),
    }
    with pytest.raises(IRError, match=r"failed to legalize operation 'toy\.routine'"):
        apply_conversion(read(MONEY)[0], target, patterns, CENTS)


def test_region_branches_say_which_regions_may_run():
    module, _ = read("""
    func.func @f(%p: i1, %i: index) {
      scf.if %p {}
      scf.index_switch %i case 7 {} default {}
      return
    }
    transform.named_sequence @s(%param: !transform.any_param) {
      transform.tune.alternatives<"literal"> selected_region = 1 {}, {}, {}
      transform.tune.alternatives<"param"> selected_region = %param : !transform.any_param {}, {}
    }""")
    choice, switch, literal, param = (
        op for f in module.body for op in f.entry.without_terminator()
    )
    assert choice.entry_successors([None]) == [choice.regions[0], None]
    assert choice.entry_successors([IntegerAttr(1, I1)]) == [choice.regions[0]]
    assert switch.entry_successors([None]) == list(switch.regions)
    assert switch.entry_successors([IntegerAttr(7, INDEX)]) == [switch.regions[1]]
    assert literal.entry_successors([]) == [literal.regions[1]]
    assert param.entry_successors([None]) == list(param.regions)
