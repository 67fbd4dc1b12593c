import re
import subprocess

import pytest

from tests.support.hal import parse
from tests.support.modules import sample_model
from tests.support.oracles import find_program
from variform.compiler import Options, compile_to
from variform.compiler.program import Weights, encode_block
from variform.dialects.hal import HAL, buffers, executables
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.builtin import UnrealizedConversionCastOp
from variform.ir.printer import print_op

DECLARATIONS = """
#target = #hal.executable.target<"cpu", "flat">
#layout = #hal.pipeline.layout<constants = 1, bindings = [
  #hal.pipeline.binding<storage_buffer, ReadOnly>, #hal.pipeline.binding<storage_buffer>]>
util.global private @cpu = #hal.device.target<"cpu", [#target]> : !hal.device<@cpu>
hal.executable private @exe {
  hal.executable.variant public @only target(#target) {
    hal.executable.export public @run ordinal(0) layout(#layout)
        count(%d: !hal.device, %n: index) -> (index, index, index) {
      hal.return %n, %n, %n : index, index, index
    } <workgroup_size = [4 : index, 1 : index, 1 : index]>
  }
}
"""
ARGUMENTS = """%dev: !hal.device<@cpu>, %n: index, %k: i32, %queue: i64, %view: !hal.buffer_view,
    %fence: !hal.fence, %any: !hal.buffer, %weights: !hal.buffer<D:CTD:R>,
    %arena: !hal.buffer<TD:D:RW>, %transfers: !hal.command_buffer<"OneShot", "Transfer">"""
PREAMBLE = """
  %exe = hal.executable.lookup device(%dev : !hal.device<@cpu>) executable(@exe) : !hal.executable
  %run = hal.executable.lookup.function target(%exe : !hal.executable) function(@exe::@run) : i64
  %cb = hal.command_buffer.create device(%dev : !hal.device<@cpu>) mode(OneShot)
      categories("Transfer|Dispatch") affinity(%queue) : !hal.command_buffer
"""
CB, ANY = "%cb : !hal.command_buffer", "%any : !hal.buffer"
WEIGHTS, ARENA = "%weights : !hal.buffer<D:CTD:R>", "%arena : !hal.buffer<TD:D:RW>"


def function(body):
    return f"{DECLARATIONS} util.func @f({ARGUMENTS}) {{ {PREAMBLE} {body}\n util.return }}"


def dispatch(source, target, command_buffer=CB, constants="constants([%k])"):
    return f"""hal.command_buffer.dispatch<{command_buffer}> target(%exe : !hal.executable)[%run]
        workgroups([%n, %n, %n]) {constants}
        bindings([({source})[%n, %n], ({target})[%n, %n]]) flags("None")"""


def fill(target):
    return f"""hal.command_buffer.fill_buffer<{CB}> target({target})[%n, %n] pattern(%k : i32)
        flags("None")"""


def execute(wait, signal, bindings=None):
    suffix, table = ("", "") if bindings is None else (".indirect", f"bindings([{bindings}])")
    return f"""hal.device.queue.execute{suffix}<%dev : !hal.device<@cpu>> affinity(%queue)
        wait({wait}) signal({signal}) commands(%cb) {table} flags("None")"""


# The ops that a compiled model doesn't show.
HANDWRITTEN = function(f"""
  %part = hal.buffer.subspan<{ANY}>[%n, %n] : !hal.buffer
  %word = hal.buffer.load<%part : !hal.buffer>[%n] : i32
  hal.buffer.store<{ANY}>[%n] value(%word : i32)
  {fill(ANY)}
  hal.command_buffer.copy_buffer<{CB}> source({WEIGHTS})[%n] target({ANY})[%n] length(%n)
      flags("None")
  {dispatch(WEIGHTS, ARENA)}
  %now = util.null : !hal.fence
  {execute("%now", "%fence")}
  %both = hal.fence.join at([%now, %fence]) flags("None") -> !hal.fence
""")


def test_any_whitespace_and_the_generic_form_give_the_same_ir():
    module = parse(HANDWRITTEN)
    text = print_op(module)
    spaced = re.sub(r"([(\[,])", "\\1\n\t ", text)
    for other in text, spaced, " ".join(text.split()), print_op(module, generic=True):
        assert print_op(parse(other)) == text


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("!hal.buffer<hD:CTM:RW>", "!hal.buffer<hD:CTM:RW>"),
        ("!hal.buffer<Dh:MC:AWDR>", "!hal.buffer<hD:CM:RDWA>"),
        ("!hal.buffer<THCd:?:?>", "!hal.buffer<THCd:?:?>"),
        (
            '!hal.buffer<"HostVisible|DeviceLocal", "Constant|Transfer|Mapping", "Read|Write">',
            "!hal.buffer<hD:CTM:RW>",
        ),
        (
            '!hal.command_buffer<OneShot, "Dispatch|Transfer">',
            '!hal.command_buffer<"OneShot", "Transfer|Dispatch">',
        ),
    ],
)
def test_type_spellings(written, printed):
    assert f"({printed})" in print_op(parse(f"func.func private @f({written})"))


def variant(conditions):
    return f"""hal.executable @e {{
      hal.executable.variant @v target(#hal.executable.target<"a", "b">) {{ {conditions} }} }}"""


def condition(arguments="%d: !hal.device", stated="i1", returned="i1"):
    return f"""hal.executable.condition({arguments}) -> {stated} {{
      %c = arith.constant 0 : {returned}
      hal.return %c : {returned} }}"""


SLOT = "%slot = arith.constant 0 : index\n %now = util.null : !hal.fence\n"
QUERY = 'hal.device.query<%dev : !hal.device<@cpu>> key("a" :: "b")'
INVALID = {
    "writes to a read-only buffer": [
        function(fill(WEIGHTS)),
        function(dispatch(ARENA, WEIGHTS)),
        function(SLOT + fill("%slot : index") + execute("%now", "%fence", f"({WEIGHTS})[%n, %n]")),
        "func.func @f(%b: !hal.buffer<h:M:R>, %n: index) {"
        " hal.buffer.store<%b : !hal.buffer<h:M:R>>[%n] value(%n : index) return }",
    ],
    "needs a host-visible, mappable buffer": [function(f"%x = hal.buffer.load<{ARENA}>[%n] : i32")],
    "needs a buffer with Transfer usage": [function(fill(ARENA))],
    "outside its command buffer's categories": [
        function(dispatch(ANY, ANY, '%transfers : !hal.command_buffer<"OneShot", "Transfer">'))
    ],
    "brings no buffer for slot 0": [
        function(SLOT + fill("%slot : index") + execute("%now", "%fence", ""))
    ],
    "needs 1 constants and 2 bindings": [function(dispatch(ANY, ANY, constants=""))],
    "expects different type": [function(fill("%weights : !hal.buffer"))],
    "same fence": [function(execute("%fence", "%fence"))],
    "type mismatch": [function(f"%ok, %x = {QUERY} : i1, i32 = false")],
    "undefined export": [function("").replace("@exe::@run", "@exe::@walk")],
    "only one condition op": [variant(condition() * 2)],
    "must return one i1": [variant(condition(stated="i32"))],
    "single i1 result": [variant(condition(returned="i32"))],
    "single !hal.device argument": [variant(condition(arguments="%d: index"))],
    "'X' is not one of the letters": ["func.func private @f(!hal.buffer<hX:T:R>)"],
    "'Twice' is not one of OneShot": ['func.func private @f(!hal.command_buffer<"Twice", "">)'],
}


@pytest.mark.parametrize(
    ("message", "text"),
    [pytest.param(m, text, id=m) for m, texts in INVALID.items() for text in texts],
)
def test_invalid_ir(message, text):
    with pytest.raises(CompileError, match=message):
        parse(text)


OURS_ALONE = (
    buffers.ViewEntropyOp,
    buffers.ConstantOp,
    buffers.DeallocateOp,
    executables.ScratchOp,
    executables.CodeOp,
    executables.CostOp,
)


def iree_opt(text, *flags):
    command = [find_program("iree-opt"), *flags]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:2000]
    return result.stdout


def assert_iree_agrees(module):
    """Each tool gets the same from the other's generic form as from the custom form."""
    theirs = iree_opt(print_op(module))
    assert iree_opt(print_op(module, generic=True)) == theirs
    generic = iree_opt(print_op(module), "--mlir-print-op-generic")
    # Only IREE's custom form says that a symbol is public.
    expected = print_op(parse(theirs)).replace(" public ", " ")
    assert print_op(parse(generic)).replace(" public ", " ") == expected


def test_every_op_that_iree_also_has_crosses_in_both_forms_and_both_ways():
    seen = {executables.VariantEndOp, executables.ExecutableEndOp}
    compiled = compile_to(sample_model(), "codegen", None, Options("x86-64-v3,x86-64-v2"))
    for module in compiled, parse(HANDWRITTEN):
        for op in module.walk():
            if isinstance(op, OURS_ALONE):
                for result in op.results:
                    stand_in = UnrealizedConversionCastOp([], type=result.type)
                    result.replace_uses(Builder.before(op).emit(stand_in))
                op.erase()
        seen |= set(map(type, module.walk()))
        assert_iree_agrees(module)
    assert set(HAL.ops) - seen == set(OURS_ALONE)


def test_flags_and_optional_parts_mean_the_same_to_iree():
    memories = "None HostVisible HostLocal HostCoherent HostCached DeviceVisible DeviceLocal"
    usages = "None Constant Transfer Mapping Dispatch Transfer|Mapping|Dispatch"
    lines = [f'hal.memory_type<"{word}"> : i32' for word in memories.split()]
    lines += [f'hal.buffer_usage<"{word}"> : i32' for word in usages.split()]
    lines += [f"{QUERY} : i1, i64", execute("%now", "%fence", f"({ANY})[%n, %n]")]
    lines += [dispatch(ANY, ANY), 'hal.fence.join at([]) flags("None")']
    body = "%now = util.null : !hal.fence\n" + "\n".join(lines) + " -> !hal.fence"
    bare = "hal.executable.export @bare ordinal(0) layout(#layout)"
    assert_iree_agrees(parse(function(body) + variant(bare) + "hal.executable @empty {}"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("flags = 0 : i64", "flags = 1 : i64", "has flags, which are not supported"),
        ("modes = 1 : i32", "modes = 64 : i32", "Mode flags"),
        ("hal.executable.variant_end", "hal.executable_end", "must be the last op"),
    ],
)
def test_what_only_iree_has_is_refused_in_generic_form(old, new, message):
    with pytest.raises(CompileError, match=message):
        parse(print_op(parse(HANDWRITTEN), generic=True).replace(old, new))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"%part = hal.buffer.subspan<{ANY}>[%n, %n] : !hal.buffer", "give the offset"),
        (f"hal.buffer.store<{ANY}>[%n] value(%n : index)", "record a fill or a copy"),
        ("%x = arith.index_cast %n : index to i4\n %y = arith.addi %x, %x : i4", "of type i4"),
        ("%x = arith.constant 1.0 : f32\n %y = math.exp %x : f32", "can't run in a"),
        ("scf.for unsigned %i = %n to %n step %n {}", "needs a signed count"),
    ],
)
def test_an_op_that_no_module_holds_says_what_to_use(text, reason):
    host = parse(f"func.func @f({ANY}, %n: index) {{ {text} return }}").body.first
    with pytest.raises(CompileError, match=reason):
        encode_block(host.entry, Weights())
