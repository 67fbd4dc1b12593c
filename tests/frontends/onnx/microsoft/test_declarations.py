"""What we declare of ONNX Runtime's operators, against the schemas of the installed release."""

import inspect

import numpy as np
import pytest

import variform
from tests.support.microsoft_cases import runtime_schemas
from tests.support.onnx_models import single_node
from variform.frontends.onnx import import_onnx
from variform.frontends.onnx.ops import standard_operators
from variform.frontends.onnx.ops.microsoft.declarations import DECLARATIONS
from variform.frontends.onnx.schemas import NEWEST_OPSET, find_schema

MARKS = {"Single": [""], "Optional": ["?", "!"], "Variadic": ["*"]}
each_operator = pytest.mark.parametrize("key", DECLARATIONS, ids=lambda key: key[1])


def test_every_operator_has_a_schema_or_a_declaration():
    for each in standard_operators():
        assert each.declaration or find_schema(each.domain, each.op_type, NEWEST_OPSET), each


@each_operator
def test_a_declaration_has_all_that_the_schema_has(key):
    ours, theirs = DECLARATIONS[key], runtime_schemas()[key]
    assert sorted([*ours.attributes.split(), *ours.fixed]) == sorted(theirs.attributes)
    for marked, formal in zip(ours.inputs.split(), theirs.inputs, strict=True):
        assert marked in [formal.name + mark for mark in MARKS[formal.option.name]]


@each_operator
def test_a_lowering_takes_every_supported_input(key):
    supported = [name for name in DECLARATIONS[key].inputs.split() if not name.endswith("!")]
    lower = standard_operators().find(*key, 1).lower
    assert inspect.signature(lower).bind("node", *supported)


@each_operator
def test_anything_else_is_refused(key):
    declaration, x = DECLARATIONS[key], np.zeros(1, np.float32)
    names = declaration.inputs.split()
    usual = [None if name.endswith("!") else x for name in names]

    def refuses(pattern, arguments, **attributes):
        model, _ = single_node(key[1], *arguments, domain=key[0], opset=8, **attributes)
        with pytest.raises(variform.CompileError, match=pattern):
            import_onnx(model)

    # An attribute of a later release may default to 1, so 0 doesn't mean that it is off.
    refuses("attribute 'novelty' is not supported", usual, novelty=0)
    if not names[-1].endswith("*"):
        refuses(f"can't take {len(usual) + 1} inputs", [*usual, x])
    for name, value in declaration.fixed.items():
        other = "PER_TENSOR" if isinstance(value, str) else 1
        refuses(f"'{name}' is not supported, except as {value}", usual, **{name: other})
    for position, name in enumerate(names):
        before, after = usual[:position], usual[position + 1 :]
        if name.endswith("!"):
            refuses(f"input '{name[:-1]}' is not supported", [*before, x, *after])
        elif not name.endswith("?"):
            refuses(f"needs input '{name.rstrip('*')}'", [*before, None, *after])
