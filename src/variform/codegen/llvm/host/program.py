"""One architecture's image of a host program: the choice of a variant, and each one's functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from variform.codegen.llvm.executor import ENTER, baseline, executor_image, link_for, spell
from variform.codegen.llvm.host.arithmetic import ARITHMETIC_RULES
from variform.codegen.llvm.host.buffers import BUFFER_RULES
from variform.codegen.llvm.host.commands import COMMAND_RULES
from variform.codegen.llvm.host.control import CONTROL_RULES
from variform.codegen.llvm.host.device import DEVICE_RULES, X86_PROBES, write_x86_features
from variform.codegen.llvm.host.floats import FLOAT_BUILTINS
from variform.codegen.llvm.host.lowering import Environment, Lowering
from variform.codegen.llvm.host.values import Buffer, Scalar, UnsupportedError, Value, View
from variform.codegen.llvm.host.writer import Data, HostWriter, verbatim
from variform.codegen.llvm.machine import compile_quickly
from variform.codegen.llvm.targets import CpuTarget, plainest_target
from variform.host_ops import nested_ops
from variform.runtime.cpu import abi
from variform.runtime.interpreter import Block
from variform.runtime.scalars import dtype_named

Json = Any

RULES = {**ARITHMETIC_RULES, **CONTROL_RULES, **BUFFER_RULES, **COMMAND_RULES, **DEVICE_RULES}


class VariantData(NamedTuple):
    """A variant's row in the manifest, and its table of exports."""

    row: Json
    table: Json


def compile_host(
    program: Json, entry_points: Sequence[Json], variants: Sequence[VariantData], architecture: str
) -> tuple[bytes, Json]:
    """The image, and its row in the manifest."""
    target = plainest_target(architecture)
    choosing, others = _split(program["initializers"])
    chosen = Environment(architecture, [variant.row["name"] for variant in variants])
    objects, environments = [_selection(choosing, variants, chosen, target)], [chosen]
    # Variants with equal exports share their functions.
    tables = [variant.table["exports"] for variant in variants]
    numbers = list(map(tables.index, tables))
    for number, variant in {number: variants[number] for number in numbers}.items():
        exports = {export["name"]: export for export in variant.table["exports"]}
        environments.append(replace(chosen, exports=exports, globals=dict(chosen.globals)))
        unit = _Unit(environments[-1], executor_image(target.triple, ()).symbols)
        unit.add_initializers(f"initialize.{number}", others)
        for position, row in enumerate(entry_points):
            unit.add_entry_point(
                f"entry.{number}.{position}", program["functions"][row["name"]], row
            )
        # An engine takes a module whole or not at all, so there the choice needs plain company.
        objects.append(unit.compile(baseline(target.triple) if target.is_wasm else target))
    image = link_for(target, objects)
    rows = [
        {
            "name": variant.row["name"],
            "code": variant.row["code"],
            "executor": variant.table["layout"]["executor"],
            "initialize": image.symbols[f"initialize.{number}"],
            "functions": [image.symbols[f"entry.{number}.{at}"] for at in range(len(entry_points))],
        }
        for number, variant in zip(numbers, variants, strict=True)
    ]
    return image.data, {
        "services_version": abi.SERVICES_VERSION,
        "symbols": {name: image.symbols[name] for name in ("enter", "detect", "select")},
        "global_words": max(each.global_words for each in environments),
        "draws_entropy": any(each.draws_entropy for each in environments),
        "variants": rows,
    }


def _split(initializers: Sequence[Block]) -> tuple[Sequence[Block], Sequence[Block]]:
    """Those that run until a variant is chosen, and the rest."""
    ends = [
        position + 1
        for position, block in enumerate(initializers)
        if any(op[0] == "hal.executable.create" for op in nested_ops(block))
    ]
    if len(ends) != 1:
        raise UnsupportedError("it doesn't choose a variant in exactly one initializer")
    return initializers[: ends[0]], initializers[ends[0] :]


def _selection(
    blocks: Sequence[Block], variants: Sequence[VariantData], shared: Environment, target: CpuTarget
) -> bytes:
    """`detect` and `select`, in code that any CPU of the architecture runs."""
    unit = _Unit(shared, {})
    detect = unit.start().writer
    if target.architecture == "x86_64":
        write_x86_features(detect)
    at, runnable = unit.start(), "0"
    for position, variant in enumerate(variants):
        condition = variant.row["condition"]
        holds = at.writer.words(*at.lower_isolated(condition, []))[0] if condition else "1"
        own = at.writer.pure(f"shl i64 {holds}, {position}")
        runnable = at.writer.pure(f"or i64 {runnable}, {own}")
    at.writer.store_context("runnable", runnable)
    for block in blocks:
        at.lower_isolated(block, [])
    unit.texts += [detect.finish("detect"), at.writer.finish("select"), X86_PROBES]
    unit.texts.append(spell(ENTER, target))
    return unit.compile(baseline(target.triple))


class _Unit:
    """The functions of one object."""

    def __init__(self, shared: Environment, executor: Mapping[str, int]) -> None:
        self.texts: list[str] = []
        self._data, self._environment, self._executor = Data(), shared, executor

    def start(self) -> Lowering:
        return Lowering(RULES, HostWriter(self._data, self._executor), self._environment)

    def add_initializers(self, name: str, blocks: Sequence[Block]) -> None:
        at = self.start()
        for block in blocks:
            at.lower_isolated(block, [])
        if self._environment.draws_entropy:
            raise UnsupportedError("an initializer draws random numbers")
        self.texts.append(at.writer.finish(name))

    def add_entry_point(self, name: str, block: Block, row: Json) -> None:
        at = self.start()
        inputs = [_read_input(at.writer, *pair) for pair in enumerate(row["inputs"])]
        _write_outputs(at.writer, at.lower_isolated(block, inputs), row["outputs"])
        self.texts.append(at.writer.finish(name))

    def compile(self, target: CpuTarget) -> bytes:
        texts = self._data.definition(), FLOAT_BUILTINS, *self.texts
        return compile_quickly("".join(texts), target)


def _read_input(w: HostWriter, position: int, port: Json) -> View:
    rank, element_bytes = len(port["shape"]), dtype_named(port["dtype"]).itemsize
    record = w.pointer(w.load("%inputs", position).text)
    arguments = f"ptr {record}", f"i64 {rank}", f"i64 {element_bytes}", f"ptr {w.stack(rank)}"
    size = w.call_executor("measure", *arguments)
    message = f"input {port['name']!r} has a size that is negative or too large"
    w.fail_if(w.define(f"icmp slt i64 {size.text}, 0"), verbatim(message))
    low = w.define(f"trunc i64 {w.load(record, 1).text} to i32")
    given_rank = Scalar(w.define(f"sext i32 {low} to i64"))
    shape = tuple(w.load("%stack", axis) for axis in range(rank))
    return View(Buffer(w.load(record, 0), size), shape, position, given_rank)


def _write_outputs(w: HostWriter, results: Sequence[Value], ports: Sequence[Json]) -> None:
    """For each: the address of its data, its buffer's bytes, its block, and its shape."""
    for result, port in zip(results, ports, strict=True):
        if not isinstance(result, View) or len(result.shape) != len(port["shape"]):
            raise UnsupportedError(f"the output {port['name']!r} is not what it is declared to be")
    for position, word in enumerate([word for result in results for word in w.words(result)]):
        w.store("%outputs", position, word)
