"""Variant selection, as IR that runs once per device at load."""

from collections.abc import Callable

from variform.dialects import arith, scf, util
from variform.dialects.hal import devices, executables
from variform.dialects.hal.types import (
    DEVICE,
    EXECUTABLE,
    FORMAT_CATEGORY,
    DeviceTargetAttr,
    DeviceType,
)
from variform.dialects.registry import STANDARD_DIALECTS
from variform.ir.attributes import IntegerAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.core import Block, Operation, Value
from variform.ir.inlining import inline_region
from variform.ir.interning import Attribute, Type
from variform.ir.passes import Pass
from variform.ir.symbols import lookup_symbol
from variform.ir.traits import constant_of
from variform.ir.types import I1, I32, I64, INDEX
from variform.transforms.hal.conditions import Requirement, emit_test

_UNAVAILABLE = 14


class MaterializeSelection(Pass):
    """Turn executable lookups into loads of a global that an initializer chooses a variant for.

    The first variant whose format and condition suit the device wins.
    """

    name = "hal-materialize-selection"

    def run(self, root: Operation) -> None:
        chosen: dict[tuple[util.GlobalOp, str], str] = {}
        for lookup in root.find_all(executables.LookupOp):
            device = _device_global(lookup.device, lookup)
            if device is None:
                lookup.fail("needs a device that comes from one global")
            key = device, lookup.executable
            if key not in chosen:
                chosen[key] = _add_selection(device, lookup)
            load = util.GlobalLoadOp(chosen[key], type=EXECUTABLE)
            lookup.replace_with(Builder.before(lookup).emit(load))


def _device_global(device: Value, user: Operation) -> util.GlobalOp | None:
    name = device.type.id if isinstance(device.type, DeviceType) else None
    if isinstance(device.producer, util.GlobalLoadOp):
        name = device.producer.symbol
    found = None if name is None else lookup_symbol(user, name)
    return found if isinstance(found, util.GlobalOp) else None


def _initialize(module: Builder, fill: Callable[[Builder], None]) -> None:
    builder = Builder(Block(), module.location)
    fill(builder)
    builder.insert(util.ReturnOp())
    module.insert(util.InitializerOp(builder.block))


def _add_global(module: Builder, name: str, type: Type) -> None:
    module.insert(util.GlobalOp(name, type, sym_visibility="private"))


def _load(builder: Builder, source: util.GlobalOp) -> Value:
    return builder.emit(util.GlobalLoadOp(source.sym_name, type=source.value_type))


def _add_selection(device: util.GlobalOp, lookup: executables.LookupOp) -> str:
    executable = lookup_symbol(lookup, lookup.executable)
    assert isinstance(executable, executables.ExecutableOp)
    name = f"__{device.sym_name}_executable_{executable.sym_name}"

    def select(builder: Builder) -> None:
        selected = _emit_switch(builder, _load(builder, device), executable, device.sym_name)
        builder.insert(util.GlobalStoreOp(selected, name))

    module = Builder.after(executable if device.is_before(executable) else device)
    _add_global(module, name, EXECUTABLE)
    _initialize(module, select)
    return name


def _emit_condition(builder: Builder, condition: Operation, device: Value) -> Value:
    body = Block()
    end = body.insert(scf.YieldOp())
    holds = builder.emit(scf.ExecuteRegionOp(body, type=I1))
    values = inline_region(Context(STANDARD_DIALECTS), condition.regions[0], end, [device], [I1])
    end.set_operands(values or condition.fail("holds ops that can't be inlined"))
    return holds


def _emit_switch(
    builder: Builder, device: Value, executable: executables.ExecutableOp, device_name: str
) -> Value:
    variants = executable.variants
    qualifies = []
    for variant in variants:
        test = emit_test(builder, device, [Requirement(FORMAT_CATEGORY, variant.target.format)])
        if variant.condition is not None:
            holds = _emit_condition(builder, variant.condition, device)
            test = builder.emit(arith.AndIOp(test, holds))
        qualifies.append(test)
    position = builder.emit(arith.constant(-1, INDEX))
    for number, test in reversed(list(enumerate(qualifies))):
        this = builder.emit(arith.constant(number, INDEX))
        position = builder.emit(arith.SelectOp(test, this, position))

    anywhere = builder.emit(arith.constant(devices.ANY_QUEUE, I64))
    cases = [Builder(Block(), builder.location) for _ in variants]
    for case, variant in zip(cases, variants, strict=True):
        create = executables.CreateOp(device, anywhere, (executable.sym_name, variant.sym_name))
        case.insert(scf.YieldOp([case.emit(create)]))
    default = Builder(Block(), builder.location)
    formats = ", ".join(variant.target.format for variant in variants)
    message = f"@{device_name} does not support any variant of @{executable.sym_name}: {formats}"
    default.insert(util.CheckOkOp(default.emit(arith.constant(_UNAVAILABLE, I32)), message))
    default.insert(scf.YieldOp([default.emit(util.NullOp(type=EXECUTABLE))]))
    blocks = [case.block for case in cases]
    return builder.emit(
        scf.IndexSwitchOp(position, range(len(cases)), default.block, blocks, type=EXECUTABLE)
    )


class GuardAssumptions(Pass):
    """Check at load that each device gives the answers that its target states.

    Queries on a typed device fold to those answers, so the check asks an untyped one.
    """

    name = "hal-guard-assumptions"

    def run(self, root: Operation) -> None:
        for module in root.find_all(ModuleOp):
            declared = [op for op in module.body if isinstance(op, util.GlobalOp)]
            targets = [
                (op, target)
                for op in declared
                if isinstance(target := op.initial_value, DeviceTargetAttr)
            ]
            for ordinal, (device, target) in enumerate(targets):
                if target.assumptions:
                    _guard(device, target, ordinal)


def _guard(device: util.GlobalOp, target: DeviceTargetAttr, ordinal: int) -> None:
    def check(builder: Builder) -> None:
        emit = builder.emit
        actual = emit(devices.GetOp(emit(arith.constant(ordinal, INDEX)), type=DEVICE))
        holds = emit(arith.constant(1, I1))
        for (category, key), assumed in target.assumptions.items():
            query = devices.QueryOp(actual, category, key, IntegerAttr(0, assumed.type))
            answer = builder.insert(query).value
            same = emit(arith.CmpIOp("eq", answer, emit(arith.ConstantOp(assumed))))
            holds = emit(arith.AndIOp(holds, same))
        ok, unavailable = (emit(arith.constant(code, I32)) for code in (0, _UNAVAILABLE))
        message = f"the device is not what @{device.sym_name} was compiled for"
        builder.insert(util.CheckOkOp(emit(arith.SelectOp(holds, ok, unavailable)), message))

    _initialize(Builder.after(device), check)


class MemoizeDeviceQueries(Pass):
    """Ask each distinct query of a declared device once, in an initializer."""

    name = "hal-memoize-device-queries"

    def run(self, root: Operation) -> None:
        groups: dict[util.GlobalOp, dict[tuple[Attribute, ...], list[devices.QueryOp]]] = {}
        for query in root.find_all(devices.QueryOp):
            if (device := _device_global(query.device, query)) is not None:
                key = (query.value.type, *(value for _, value in sorted(query.attributes.items())))
                groups.setdefault(device, {}).setdefault(key, []).append(query)
        for device, queries in groups.items():
            _memoize_queries(device, list(queries.values()))


def _memoize_queries(device: util.GlobalOp, groups: list[list[devices.QueryOp]]) -> None:
    module = Builder.after(device)
    stem = f"__{device.sym_name}_query"
    names = [(f"{stem}_{number}_ok", f"{stem}_{number}") for number in range(len(groups))]

    def ask(builder: Builder) -> None:
        handle = _load(builder, device)
        for pair, (model, *_) in zip(names, groups, strict=True):
            query = builder.insert(model.clone({model.device: handle}))
            for name, result in zip(pair, query.results, strict=True):
                _add_global(module, name, result.type)
                builder.insert(util.GlobalStoreOp(result, name))

    _initialize(module, ask)
    for pair, queries in zip(names, groups, strict=True):
        for query in queries:
            for name, result in zip(pair, query.results, strict=True):
                load = util.GlobalLoadOp(name, type=result.type)
                result.replace_uses(Builder.before(query).emit(load))
            query.erase()


class PruneVariants(Pass):
    """Drop the variants that selection can never choose."""

    name = "hal-prune-variants"

    def run(self, root: Operation) -> None:
        for module in root.find_all(ModuleOp):
            for executable in module.body:
                if isinstance(executable, executables.ExecutableOp):
                    _prune(executable, module)


def _prune(executable: executables.ExecutableOp, module: ModuleOp) -> None:
    if any(op.executable == executable.sym_name for op in module.find_all(executables.LookupOp)):
        return
    for switch in module.find_all(scf.IndexSwitchOp):
        if (possible := _possible_values(switch.selector)) is not None:
            _keep_cases(switch, possible)
    created = {op.target for op in module.find_all(executables.CreateOp)}
    used = [v for v in executable.variants if (executable.sym_name, v.sym_name) in created]
    for variant in executable.variants:
        if used and variant not in used:
            variant.erase()


def _possible_values(value: Value) -> set[int] | None:
    if isinstance(constant := constant_of(value), IntegerAttr):
        return {constant.value}
    if isinstance(select := value.producer, arith.SelectOp):
        yes, no = _possible_values(select.true_value), _possible_values(select.false_value)
        return None if yes is None or no is None else yes | no
    return None


def _keep_cases(switch: scf.IndexSwitchOp, possible: set[int]) -> None:
    if possible.issuperset(switch.cases):
        return
    default, *regions = switch.regions
    cases = zip(switch.cases, regions, strict=True)
    kept = {case: region.clone({}) for case, region in cases if case in possible}
    types = [result.type for result in switch.results]
    smaller = scf.IndexSwitchOp(switch.selector, kept, default.clone({}), kept.values(), type=types)
    switch.replace_with(*Builder.before(switch).insert(smaller).results)
