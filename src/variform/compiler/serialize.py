"""The last phase: from hal IR to the entries of a module."""

import json
import warnings
from collections.abc import Mapping, Sequence

from variform.codegen.llvm.host.program import VariantData, compile_host
from variform.codegen.llvm.host.values import UnsupportedError
from variform.codegen.llvm.targets import WEB
from variform.compiler.address_space import check_fits
from variform.compiler.program import Json, Weights, encode_block
from variform.compiler.targets import default_targets
from variform.dialects import flow, util
from variform.dialects.func import FuncOp
from variform.dialects.hal import executables
from variform.dialects.hal.types import FORMAT_CATEGORY
from variform.format import (
    FORMAT_VERSION,
    KERNEL_ABI_VERSION,
    MANIFEST,
    TEXT,
    TOKENIZER,
    WEIGHTS,
    Module,
    Piece,
    encode_json,
    with_state,
)
from variform.ir.attributes import StringAttr
from variform.ir.builtin import ModuleOp
from variform.runtime.cpu.device import executable_format
from variform.runtime.cpu.features import FEATURE_BITS
from variform.transforms.graph.precisions import plan_of, precisions_in, requested_precisions
from variform.transforms.hal.conversion import family_modules
from variform.transforms.hal.inputs import check_inputs
from variform.transforms.ports import port_row
from variform.version import VERSION


def serialize(root: ModuleOp, precision: str = "f32") -> Module:
    weights = Weights()
    entries: dict[str, Sequence[Piece]] = {}
    programs, variants, hosts = {}, [], {}
    tables: dict[bytes, str] = {}  # Equal ones share an entry.
    families = family_modules(root)
    entry_points = list(map(_entry_point, _functions(next(iter(families.values())))))
    for family, module in families.items():
        programs[family] = f"programs/{family}.json"
        entries[programs[family]] = [encode_json(program := _program(module, weights))]
        by_format: dict[str, list[VariantData]] = {}
        for variant in module.find_all(executables.VariantOp):
            row = _variant_row(variant, family, weights)
            variants.append(row)
            table = _exports(variant, weights)
            row["exports"] = tables.setdefault(encoded := encode_json(table), row["exports"])
            entries[row["exports"]] = [encoded]
            entries[row["code"]] = [variant.code.data.array.tobytes()]
            by_format.setdefault(row["format"], []).append(VariantData(row, table))
        if executable_format(WEB.architecture) in by_format:
            check_fits(program, entry_points, sum(map(len, weights.pieces)))
        for format, (code, host) in _compile_hosts(program, entry_points, by_format).items():
            hosts[format] = host | {"code": f"programs/{format}.bin"}
            entries[hosts[format]["code"]] = [code]
    manifest = {
        "format_version": FORMAT_VERSION,
        "kernel_abi_version": KERNEL_ABI_VERSION,
        "compiler_version": VERSION,
        "entry_points": entry_points,
        "programs": programs,
        "hosts": hosts,
        "variants": variants,
        "targets": _target_rows(),
    }
    manifest |= _narrowing(root, precision)
    if isinstance(metadata := root.attributes.get(flow.METADATA), StringAttr):
        manifest["metadata"] = json.loads(metadata.value)
    if isinstance(text := root.attributes.get(flow.TEXT), StringAttr):
        stated = json.loads(text.value)
        if "tokenizer" in stated:
            entries[TOKENIZER] = [stated.pop("tokenizer").encode()]
        entries[TEXT] = [encode_json(stated)]
    return Module({MANIFEST: [encode_json(manifest)], **entries, WEIGHTS: weights.pieces})


def _narrowing(root: ModuleOp, precision: str) -> Json:
    """What `verify` needs to narrow the model in the same way."""
    plan = plan_of(root)
    if requested_precisions(root):
        precision = "mixed" if set(precisions_in(plan).values()) - {"f32"} else "f32"
    elif flow.RANGES not in root.attributes:
        plan = {}
    rows = {"precision": precision, "plan": plan, "steered": flow.STEERED in root.attributes}
    return {key: row for key, row in rows.items() if row} if precision != "f32" else {}


def _compile_hosts(
    program: Json, entry_points: Sequence[Json], by_format: Mapping[str, Sequence[VariantData]]
) -> dict[str, tuple[bytes, Json]]:
    """The host program as machine code, for each of the CPUs' formats."""
    whole = list(map(with_state, entry_points))
    try:
        return {
            format: compile_host(program, whole, by_format[format], architecture)
            for architecture in FEATURE_BITS
            if (format := executable_format(architecture)) in by_format
        }
    except UnsupportedError as error:
        message = f"only Python can run this module: its host program is interpreted, as {error}"
        warnings.warn(message, stacklevel=1)
        return {}


def _functions(module: ModuleOp) -> list[FuncOp]:
    functions = [op for op in module.body if isinstance(op, FuncOp) and op.is_public]
    return sorted(functions, key=lambda function: function.sym_name != "main")


def _program(module: ModuleOp, weights: Weights) -> Json:
    for function in _functions(module):
        check_inputs(function)  # IR from a file may lack the checks.
    initializers = [op for op in module.body if isinstance(op, util.InitializerOp)]
    return {
        "initializers": [encode_block(op.body, weights) for op in initializers],
        "costs": {
            op.export: encode_block(op.body, weights) for op in module.find_all(executables.CostOp)
        },
        "functions": {op.sym_name: encode_block(op.entry, weights) for op in _functions(module)},
    }


def _variant_row(variant: executables.VariantOp, family: str, weights: Weights) -> Json:
    condition = variant.condition
    return {
        "name": variant.sym_name,
        "family": family,
        "format": variant.target.format,
        "condition": condition and encode_block(condition.body, weights),
        "code": f"variants/{variant.sym_name}.bin",
        "exports": f"variants/{variant.sym_name}.json",
    }


def _exports(variant: executables.VariantOp, weights: Weights) -> Json:
    scratch = {op.export: op.body for op in variant.find_all(executables.ScratchOp)}
    details = json.loads(variant.code.details)
    rows = []
    for export, extra in zip(variant.exports, details["exports"], strict=True):
        assert export.count is not None
        name = export.sym_name
        rows.append(
            {
                "name": name,
                "workgroups": encode_block(export.count, weights),
                "scratch": encode_block(scratch[name], weights) if name in scratch else None,
                "details": extra,
            }
        )
    return {"layout": details["layout"], "exports": rows, "recipes": details.get("recipes")}


def _entry_point(function: FuncOp) -> Json:
    inputs, outputs = (
        list(map(port_row, n or ())) for n in (function.arg_attrs, function.res_attrs)
    )
    row = {"name": function.sym_name, "inputs": inputs, "outputs": outputs}
    if count := sum("kind" in port for port in inputs):
        row |= {"inputs": inputs[:-count], "outputs": outputs[:-count], "state": inputs[-count:]}
    if isinstance(pairs := function.attributes.get(flow.FED_BACK), StringAttr):
        row["fed_back"] = json.loads(pairs.value)
    return row


def _target_rows() -> Json:
    """Every target's least demands, so that an error at load can name one that would serve."""
    rows = []
    for target in default_targets():
        plainest = target.variants[-1]
        needs = [(FORMAT_CATEGORY, plainest.format), *(item[:2] for item in plainest.requirements)]
        rows.append({"name": target.name, "family": plainest.family, "needs": needs})
    return rows
