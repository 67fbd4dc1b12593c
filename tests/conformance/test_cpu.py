"""Every node test passes on the CPU, apart from those in a list that may only shrink."""

import json
from types import SimpleNamespace

import pytest

from tests.conformance.suite import (
    PASSES,
    listed_outcomes,
    node_cases,
    one_case_per_op,
    passing_cases,
    run_case,
)
from tests.support.onnx_models import run_module
from variform import onnx_backend
from variform.adapters.forms import Loaded
from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.frontends.onnx import import_onnx

pytestmark = pytest.mark.usefixtures("checking_mode")

# ONNX takes seconds to make its cases, so collecting tests doesn't ask for their names.
SHARDS = 6
# The reference rounds to float16 after each step of this one, and our code only at the end.
ONLY_COMPILED = "attention_4d_causal_fp16"


def check(names):
    listed, surprises = listed_outcomes(), []
    for name in names:
        outcome, reason = run_case(name)
        if outcome != listed.get(name, PASSES):
            surprises.append(f"{name} {outcome}, but is listed as {listed.get(name)}: {reason}")
    assert not surprises, "\n".join(surprises)


def without_twins(names):
    """A twin is another case again, with its operator's function body spelled out."""
    return [name for name in names if "_expanded" not in name]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_two_cases_of_each_op(shard):
    check(sorted({*one_case_per_op(0), *one_case_per_op(0.75), ONLY_COMPILED})[shard::SHARDS])


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_in_the_reference_interpreter(shard, monkeypatch):
    """This checks the importer, at a small part of the cost of compiling."""

    def imported(model, device, form):
        module = import_onnx(model, form=form)
        names = [each.get(flow.NAME).value for each in module.find_all(FuncOp)[0].res_attrs]
        interpreted = SimpleNamespace(
            _ordered=lambda inputs: inputs,
            _call=lambda inputs, *_: dict(zip(names, run_module(module, inputs), strict=True)),
        )
        return Loaded(interpreted, json.loads(module.attributes[flow.METADATA].value))

    monkeypatch.setattr(onnx_backend, "_load", imported)
    check(sorted({*without_twins(passing_cases())} - {ONLY_COMPILED})[shard::SHARDS])


def test_the_listed_cases_still_do_not_pass():
    assert set(listed_outcomes()) <= set(node_cases())
    check(without_twins(listed_outcomes()))


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(8 * SHARDS))
def test_every_case(shard):
    check(sorted(node_cases())[shard :: 8 * SHARDS])
