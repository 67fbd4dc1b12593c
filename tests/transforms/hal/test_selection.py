"""Selection is checked by running the IR that it makes, on devices that are only their answers."""

from types import SimpleNamespace

import pytest

from tests.support.hal import parse
from variform.compiler.program import Weights, encode_block
from variform.dialects import scf, util
from variform.dialects.func import FuncOp
from variform.dialects.hal import devices, executables
from variform.ir.passes import PassManager
from variform.runtime.hal import HalTranslator, StatusError
from variform.transforms.hal.pipeline import selection_passes


def selected_module(assumptions=""):
    module = parse(f"""
    #one = #hal.executable.target<"test", "one">
    #two = #hal.executable.target<"test", "two">
    util.global private @d = #hal.device.target<"test", {{{assumptions}}}, [#one]> : !hal.device<@d>
    hal.executable private @e {{
      hal.executable.variant @foreign target(#two) {{}}
      hal.executable.variant @wide target(#one) {{
        hal.executable.condition(%d: !hal.device) -> i1 {{
          %known, %lanes = hal.device.query<%d : !hal.device> key("t" :: "lanes") : i1, i32
          %enough = scf.if %known -> i1 {{
            %eight = arith.constant 8 : i32
            %more = arith.cmpi sge, %lanes, %eight : i32
            scf.yield %more : i1
          }} else {{
            %ok, %fast = hal.device.query<%d : !hal.device> key("t" :: "fast") : i1, i1 = false
            scf.yield %fast : i1
          }}
          hal.return %enough : i1
        }}
      }}
      hal.executable.variant @fast target(#one) {{
        hal.executable.condition(%d: !hal.device) -> i1 {{
          %known, %fast = hal.device.query<%d : !hal.device> key("t" :: "fast") : i1, i1 = false
          hal.return %fast : i1
        }}
      }}
      hal.executable.variant @plain target(#one) {{}}
    }}
    func.func @f() -> (!hal.executable, i1) {{
      %d = util.global.load @d : !hal.device<@d>
      %e = hal.executable.lookup device(%d : !hal.device<@d>) executable(@e) : !hal.executable
      %known, %fast = hal.device.query<%d : !hal.device<@d>> key("t" :: "fast") : i1, i1 = false
      return %e, %fast : !hal.executable, i1
    }}""")
    PassManager(selection_passes(), verify_each=True).run(module)
    return module


def choice(module, format="one", **answers):
    properties = {("t", key): value for key, value in answers.items()}
    device = SimpleNamespace(properties={**properties, ("hal.executable.format", format): True})
    loaded = []
    environment = SimpleNamespace(device=device, globals={}, load_variant=loaded.append)
    for op in (*module.find_all(util.InitializerOp), *module.find_all(FuncOp)):
        at = HalTranslator(environment)
        at.translate(encode_block(op.regions[0].blocks[0], Weights())).run(at.registers)
    (name,) = loaded
    return name


def variant_names(module):
    return [op.sym_name for op in module.find_all(executables.VariantOp)]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"lanes": 8, "fast": True}, "wide"),
        ({"lanes": 4, "fast": True}, "fast"),
        ({"fast": True}, "wide"),
        ({"lanes": 4, "fast": False}, "plain"),
        ({}, "plain"),
    ],
)
def test_the_first_match_wins(answers, expected):
    assert choice(selected_module(), **answers) == expected


def test_no_match_fails_at_load():
    with pytest.raises(StatusError, match="@d does not support any variant of @e"):
        choice(selected_module(), format="three")


def test_each_query_is_asked_once_and_never_by_a_function():
    module = selected_module()
    asked = [
        op for top in module.find_all(util.InitializerOp) for op in top.find_all(devices.QueryOp)
    ]
    assert sorted(op.key for op in asked) == ["fast", "lanes", "one"]
    assert not module.find_all(FuncOp)[0].find_all(devices.QueryOp)
    assert len(module.find_all(scf.IndexSwitchOp)) == 1


def test_variants_that_the_target_rules_out_are_dropped():
    assert variant_names(selected_module()) == ["wide", "fast", "plain"]
    assert variant_names(selected_module('"t::lanes" = 4 : i32')) == ["fast", "plain"]
    settled = '"t::fast" = true, "hal.executable.format::one" = true'
    assert variant_names(selected_module(settled)) == ["wide", "fast"]


def test_settled_selection_folds_away_but_is_still_guarded():
    module = selected_module('"t::lanes" = 16 : i32, "hal.executable.format::one" = true')
    assert variant_names(module) == ["wide"] and not module.find_all(scf.IndexSwitchOp)
    assert choice(module, lanes=16) == "wide"
    for wrong in {"lanes": 4}, {}, {"lanes": 16, "format": "two"}:
        with pytest.raises(StatusError, match="not what @d was compiled for"):
            choice(module, **wrong)
