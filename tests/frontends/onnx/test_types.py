"""An operator takes every type that its schema allows, as docs/guide/operators.md says."""

import onnx
import pytest

import variform
from tests.conformance.suite import listed_outcomes, node_cases
from tools import generate_operators
from variform.frontends.onnx import import_onnx
from variform.frontends.onnx.schemas import find_schema
from variform.ir.verifier import verify
from variform.model_form import NeedsFormError

TYPES = [name for names in generate_operators.TYPE_GROUPS.values() for name in names] + ["bool"]


def one_case_for_each_operator():
    models, unsupported = {}, listed_outcomes()
    for name, case in node_cases().items():
        (node, *others), (opset, *_) = case.model.graph.node, case.model.opset_import
        ports = [*case.model.graph.input, *case.model.graph.output]
        if others or node.domain or name in unsupported:
            continue
        if node.input and all(port.type.HasField("tensor_type") for port in ports):
            models.setdefault(find_schema("", node.op_type, opset.version), case.model)
    return models


@pytest.mark.parametrize("type_name", TYPES)
def test_the_first_input_may_have_each_allowed_type(type_name):
    failures, imported = [], 0
    for schema, original in one_case_for_each_operator().items():
        first, (node,) = schema.inputs[0], original.graph.node
        if f"tensor({type_name})" not in first.types or not first.is_homogeneous:
            continue
        model = onnx.ModelProto.FromString(original.SerializeToString())
        parameters = [*schema.inputs, *schema.inputs[-1:] * len(node.input)]
        pairs = zip(node.input, parameters, strict=False)
        alike = {name for name, parameter in pairs if parameter.types == first.types}
        for value in model.graph.input:
            if value.name in alike:
                value.type.tensor_type.elem_type = getattr(onnx.TensorProto, type_name.upper())
        for value in model.graph.output:
            value.ClearField("type")
        try:
            verify(import_onnx(model))
            imported += 1
        except NeedsFormError:
            continue
        except variform.Error as error:
            # BitCast's target is an attribute, which no longer fits.
            failures += [str(error)] * (schema.name != "BitCast")
    assert not failures, "\n".join(failures)
    assert imported > 20


def test_the_table_of_operators_is_current():
    assert generate_operators.PAGE.read_text() == generate_operators.page()
