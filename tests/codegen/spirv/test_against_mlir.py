"""Converted types and deduced requirements, compared with mlir-opt's."""

import contextlib
import itertools
import re
import subprocess

import pytest

from tests.support.oracles import find_program
from variform.codegen.spirv.conversion.types import SpirvTypeConverter, UnsupportedTypeError
from variform.codegen.spirv.requirements import UpdateVce
from variform.dialects.func import FuncOp
from variform.dialects.registry import STANDARD_DIALECTS
from variform.dialects.spirv import ops
from variform.dialects.spirv.attributes import TARGET_ENV, with_implied
from variform.dialects.spirv.types import EXPLICIT_LAYOUT
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.context import Context
from variform.ir.diagnostics import IRError
from variform.ir.parser import parse_module
from variform.ir.printer import print_op

CONTEXT = Context(STANDARD_DIALECTS)
SCALARS = ("i1", "i8", "si8", "ui16", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "index")
CLASSES = (*EXPLICIT_LAYOUT, "Input", "Output", "Workgroup", "Private", "Function")
CAPABILITY_SETS = [
    "",
    "Int8, Int16, Float16",
    "Int64",
    "Float64",
    "StorageBuffer8BitAccess, StorageBuffer16BitAccess",
    "UniformAndStorageBuffer8BitAccess, StorageUniform16",
    "StoragePushConstant8, StoragePushConstant16, StorageInputOutput16",
]
WORD_PAIR = "vector<2xi32>"
EXTENSIONS = "SPV_KHR_storage_buffer_storage_class, SPV_KHR_8bit_storage, SPV_KHR_16bit_storage"


def mlir_opt(text, *flags):
    command = [find_program("mlir-opt", "/usr/lib/llvm-22/bin"), *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def target(version, capabilities, extensions):
    listed = ", ".join(filter(None, ["Shader", capabilities]))
    vce = f"#spirv.vce<{version}, [{listed}], [{extensions}]>"
    return f"{TARGET_ENV} = #spirv.target_env<{vce}, #spirv.resource_limits<>>"


def our_type(converter, type):
    """A type that can't be converted is left as it is, as in MLIR."""
    with contextlib.suppress(UnsupportedTypeError):
        type = converter.convert(type)
    return AttributePrinter().type(type)


def deliberately(scalar, storage_class, theirs, emulate):
    """Our type, given MLIR's. docs/internals/vulkan-backend.md lists the differences."""
    if scalar in ("f16", "bf16") and storage_class:
        return theirs.replace(" x f32", " x i32").replace("<f32", "<i32")
    if scalar == "i64" and emulate and theirs.startswith("memref"):
        laid_out = storage_class in EXPLICIT_LAYOUT
        array = "rtarray<" if "?" in theirs else "array<5 x "
        elements = f"{WORD_PAIR}{', stride=8> [0]' if laid_out else '>'}"
        return f"!spirv.ptr<!spirv.struct<(!spirv.{array}{elements})>, {storage_class}>"
    return theirs


@pytest.mark.parametrize("emulate", [True, False], ids=["emulating", "strict"])
@pytest.mark.parametrize("capabilities", CAPABILITY_SETS)
@pytest.mark.parametrize("available", [("v1.0", EXTENSIONS), ("v1.0", ""), ("v1.5", "")], ids=str)
def test_types(available, capabilities, emulate):
    cases = [(scalar, None, scalar) for scalar in SCALARS]
    cases += [
        (scalar, where, f"memref<{size}x{scalar}, #spirv.storage_class<{where}>>")
        for scalar, where, size in itertools.product(SCALARS, CLASSES, ("5", "?"))
    ]
    functions = "".join(f"func.func @f{i}(%x: {c[2]}) {{ return }}\n" for i, c in enumerate(cases))
    text = (
        f"module attributes {{{target(available[0], capabilities, available[1])}}} {{{functions}}}"
    )
    option = f"emulate-lt-32-bit-scalar-types={str(emulate).lower()}"
    result = mlir_opt(
        text,
        f"--convert-func-to-spirv={option}",
        "--verify-each=false",
        "--mlir-print-assume-verified",
    )
    assert result.returncode == 0, result.stderr
    printed = result.stdout
    converted = re.findall(r'(\w+)\.func @f\d+\(%arg0: (.*)\) (?:"None" )?\{', printed)

    module = parse_module(text, CONTEXT)
    converter = SpirvTypeConverter(module.attributes[TARGET_ENV], emulate)
    ours = [our_type(converter, op.function_type.inputs[0]) for op in module.find_all(FuncOp)]
    expected = []
    for (scalar, where, _), (dialect, theirs) in zip(cases, converted, strict=True):
        is_wide_value = (dialect, theirs) == ("func", "i64") and emulate
        expected.append(
            WORD_PAIR if is_wide_value else deliberately(scalar, where, theirs, emulate)
        )
    assert dict(zip(cases, ours, strict=True)) == dict(zip(cases, expected, strict=True))


ELECT = (
    '%0 = "spirv.GroupNonUniformElect"() <{execution_scope = #spirv.scope<Subgroup>}> : () -> i1'
)
WIDE_SUM = "%0 = spirv.Constant 1 : i64\n %1 = spirv.IAdd %0, %0 : i64"
BYTES = (
    '"spirv.GlobalVariable"() <{sym_name = "bytes", type = !spirv.ptr<!spirv.struct<'
    "(!spirv.rtarray<i8, stride=1> [0])>, StorageBuffer>}> : () -> ()"
)


def spirv_module(environment, body="", members=""):
    function = f'spirv.func @f() "None" {{\n{body}\nspirv.Return\n}}'
    return (
        f"spirv.module Logical GLSL450 attributes {{{environment}}} {{\n{members}\n{function}\n}}"
    )


@pytest.mark.parametrize(
    "text",
    [
        spirv_module(target("v1.5", "Int64", "")),
        spirv_module(target("v1.5", "GroupNonUniform, Int64", ""), ELECT),
        spirv_module(target("v1.5", "GroupNonUniform, Int64", ""), WIDE_SUM),
        spirv_module(target("v1.0", "StorageBuffer8BitAccess, Int8", EXTENSIONS), members=BYTES),
    ],
    ids=["nothing", "version", "type", "storage"],
)
def test_requirements(text):
    root = parse_module(text, CONTEXT)
    UpdateVce().run(root)
    printed = mlir_opt(text, "--spirv-update-vce", "--mlir-print-op-generic")
    assert printed.returncode == 0, printed.stderr
    ours, theirs = (
        module.find_all(ops.ModuleOp)[0].vce_triple
        for module in (root, parse_module(printed.stdout, CONTEXT))
    )
    assert ours.version == theirs.version
    assert set(ours.capabilities) == set(with_implied(theirs.capabilities))
    assert set(ours.extensions) == set(theirs.extensions)
    assert mlir_opt(print_op(root, generic=True)).returncode == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (spirv_module(target("v1.0", "GroupNonUniform", ""), ELECT), "requires min version"),
        (spirv_module(target("v1.5", "", ""), WIDE_SUM), "at least one capability"),
        (
            spirv_module(target("v1.0", "StorageBuffer8BitAccess", ""), members=BYTES),
            "at least one extension",
        ),
    ],
    ids=["version", "capability", "extension"],
)
def test_exceeding_the_target(text, message):
    assert message in mlir_opt(text, "--spirv-update-vce").stderr
    with pytest.raises(IRError, match=message):
        UpdateVce().run(parse_module(text, CONTEXT))
