"""What follows from a row for a CPU feature, and from a cost model's choices."""

import pytest

import variform
from tests.support.onnx_models import parse_model
from variform.codegen.llvm import cost_model, variant
from variform.codegen.llvm.targets import OptionalFeature
from variform.compiler.targets import FAMILIES
from variform.dialects import arith
from variform.format import Archive
from variform.runtime.devices import DRIVERS
from variform.runtime.variants import variants_of


def test_each_family_has_a_driver():
    assert list(FAMILIES) == list(DRIVERS)


@pytest.mark.parametrize(
    ("body", "suffixes"),
    [
        ("y = Neg(x)  z = Abs(x)", [""]),
        ("y = Neg(x)  z = Add(x, x)", ["+f16c", ""]),
        ("y = Mul(x, x)  z = Add(x, x)", ["+avx2+f16c", "+avx2", "+f16c", ""]),
    ],
)
def test_a_model_gets_each_combination_of_the_features_that_help_it(monkeypatch, body, suffixes):
    rows = [
        OptionalFeature("avx2", "x86-64-v2", lambda kernel: kernel.find_all(arith.MulFOp)),
        OptionalFeature("f16c", "x86-64-v2", lambda kernel: kernel.find_all(arith.AddFOp)),
    ]
    monkeypatch.setattr(variant, "OPTIONAL_FEATURES", rows)
    model = parse_model(f"g (float[40] x) => (y, z) {{ {body} }}")
    module = variform.compile(model, targets="x86-64-v2")
    names = [each.name for each in variants_of(Archive(module))]
    assert names == [f"x86-64-v2{suffix}" for suffix in suffixes]


def test_a_cost_model_cannot_name_a_knob_that_the_schedule_lacks(monkeypatch):
    choose = cost_model.choose
    monkeypatch.setattr(cost_model, "choose", lambda *given: choose(*given) | {"colums": 8})
    model = parse_model("g (float[40] x) => (y) { y = Neg(x) }")
    with pytest.raises(LookupError, match="schedule 'elementwise' has no knob 'colums'"):
        variform.compile(model, targets="host", cache=False)
