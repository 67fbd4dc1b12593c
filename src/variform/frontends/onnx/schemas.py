"""What ONNX itself says about an operator: defaults, allowed types and function bodies."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema, SchemaError

from variform.builder import Tensor
from variform.errors import CompileError
from variform.frontends.onnx.containers import Maybe
from variform.frontends.onnx.labels import Strings

# The lowerings know what each operator means at these opsets of the default domain.
OLDEST_OPSET, NEWEST_OPSET = 7, 29
NEWEST_ML_OPSET = 5


@cache
def find_schema(domain: str, op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (SchemaError, TypeError):
        return None


def has_known_meaning(op_type: str, opset: int) -> bool:
    """Whether a standard operator is the same as at some opset that the lowerings know."""
    own = find_schema("", op_type, opset)
    known = find_schema("", op_type, min(max(opset, OLDEST_OPSET), NEWEST_OPSET))
    if own is None:
        return OLDEST_OPSET <= opset <= NEWEST_OPSET
    is_released = opset <= onnx.defs.onnx_opset_version()
    return is_released and known is not None and own.since_version == known.since_version


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@cache
def default_attributes(schema: OpSchema) -> dict[str, onnx.AttributeProto]:
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: default for name, default in defaults.items() if default.type}


@cache
def _parameters(schema: OpSchema) -> list[tuple[str, str, frozenset[str], Any, bool]]:
    return [
        (p.name, p.type_str, frozenset(p.types), p.option, p.is_homogeneous) for p in schema.inputs
    ]


def check_node(schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Any]) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise CompileError(f"can't take {len(inputs)} inputs")
    if len(node.output) > schema.max_output:
        raise CompileError(f"can't give {len(node.output)} outputs")
    if node.attribute:
        unknown = {each.name for each in node.attribute}.difference(schema.attributes)
        if unknown := {name for name in map(str, unknown) if not name.startswith("_")}:
            raise CompileError(f"has no attribute {min(unknown)!r}")
    parameters = _parameters(schema)
    bound: dict[str, str] = {}
    for position, given in enumerate(inputs):
        name, variable, allowed, option, is_homogeneous = parameters[
            min(position, len(parameters) - 1)
        ]
        if given is None:
            if option != OpSchema.FormalParameterOption.Optional and is_homogeneous:
                raise CompileError(f"needs input {name!r}")
            continue
        if isinstance(given, Strings):
            continue
        if not isinstance(given, Tensor):
            kind = "an optional" if isinstance(given, Maybe) else "a sequence"
            if not any(each.startswith(kind.split()[1][:3]) for each in allowed):
                raise CompileError(f"input {name!r} can't be {kind}")
            continue
        # Types beyond the schema's are let through if they are of a kind that it allows.
        if not any(_kind(each) == _kind(_type_name(given)) for each in allowed):
            raise CompileError(f"input {name!r} can't have type {given.dtype.name}")
        if is_homogeneous and bound.setdefault(variable, given.dtype.name) != given.dtype.name:
            raise CompileError(f"types {bound[variable]} and {given.dtype.name} differ")


def _type_name(tensor: Tensor) -> str:
    code = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def _kind(type_name: str) -> str:
    floats = ("tensor(float)", "tensor(double)", "tensor(float16)", "tensor(bfloat16)")
    return "float" if type_name in floats else type_name


def function_body(
    schema: OpSchema, node: onnx.NodeProto, opset: int, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto:
    """The nodes that ONNX defines an operator as, for these attributes and input types."""
    native: Any = schema
    is_general = native.has_function
    versions = (
        native.function_opset_versions
        if is_general
        else native.context_dependent_function_opset_versions
    )
    version = max((each for each in versions if each <= opset), default=min(versions))
    if is_general:
        return _parse_function(native.get_function_with_opset_version(version))
    types = [type_of(each).SerializeToString() for each in inputs]
    try:
        body = native.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    except (
        RuntimeError,
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
    ) as error:
        raise CompileError(str(error)) from None
    if not body:
        raise CompileError("its attributes don't fit its inputs")
    return _parse_function(body)


def _parse_function(serialized: bytes) -> onnx.FunctionProto:
    function = onnx.FunctionProto()
    function.ParseFromString(serialized)
    return function


def type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in tensor.shape]
    code = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return onnx.helper.make_tensor_type_proto(code, shape)
