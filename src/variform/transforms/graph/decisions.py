"""Structural decisions: those that change which kernels a model has.

A pass asks `decide` at each place where it could build the model in several ways. Places of one
kind and size share a label, and so a decision.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from variform.dialects import flow
from variform.dialects.arith import Array
from variform.ir.attributes import DictionaryAttr, ElementsAttr, StringAttr
from variform.ir.core import Operation
from variform.ir.expressions import Size
from variform.ir.types import F32, TensorType

# Tuning databases store a way by its position, so new ones go at the end.
WAYS = {
    "attention": ("apart", "fused"),
    "operand": ("in place", "packed", "packed for many rows"),
    "convolution": ("direct", "winograd 2x2", "winograd 4x4"),
    "precision": ("f32", "bf16", "int8", "int4", "fixed int8"),
}


@cache
def ways_of(label: str) -> Sequence[str]:
    """Empty for a label that no pass makes."""
    parts = re.fullmatch(r"\w+\.(\w+)\.[\dnx]+", label)
    return WAYS.get(parts[1], ()) if parts else ()


def decide(module: Operation, kind: str, sizes: Sequence[Size], suggested: int) -> int:
    """The position of the way to take: the requested one, or else the pass's own suggestion.

    `module` is a device family's. A label is such as `cpu.convolution.nx56x56x64x64`.
    """
    *_, top = module.ancestors()
    family = module.attributes.get(flow.FAMILY)
    shape = "x".join(str(size) if isinstance(size, int) else "n" for size in sizes)
    label = f"{family.value if isinstance(family, StringAttr) else 'any'}.{kind}.{shape}"
    record(top, label, way := requested(top).get(label, suggested))
    return way


def record(root: Operation, label: str, way: int) -> None:
    _write(root, flow.DECIDED, {label: way})


def request(root: Operation, ways: Mapping[str, int]) -> None:
    """Asks the passes for these ways, where they meet these labels."""
    known = {label: way for label, way in ways.items() if 0 <= way < len(ways_of(label))}
    if known:
        _write(root, flow.REQUESTED, known)


def requested(root: Operation) -> dict[str, int]:
    return _read(root, flow.REQUESTED)


def decided(root: Operation) -> dict[str, int]:
    """After the dispatch phase: each label that the model has, and the way that it was built."""
    return _read(root, flow.DECIDED)


def observed(root: Operation, key: str) -> dict[str, Array]:
    """By label: the arrays under `flow.RANGES` or `flow.MOMENTS`."""
    stored = root.attributes.get(key)
    entries = stored.entries if isinstance(stored, DictionaryAttr) else ()
    return {label: each.array for label, each in entries if isinstance(each, ElementsAttr)}


def observe(root: Operation, key: str, arrays: Mapping[str, Array]) -> None:
    if arrays:
        merged = {**observed(root, key), **arrays}.items()
        entries = {label: ElementsAttr.of(TensorType(x.shape, F32), x) for label, x in merged}
        root.attributes[key] = DictionaryAttr.of(entries)


def _read(root: Operation, key: str) -> dict[str, int]:
    stored = root.attributes.get(key)
    return {
        label: ways_of(label).index(way.value)
        for label, way in (stored.entries if isinstance(stored, DictionaryAttr) else ())
        if isinstance(way, StringAttr) and way.value in ways_of(label)
    }


def _write(root: Operation, key: str, ways: Mapping[str, int]) -> None:
    merged = {**_read(root, key), **ways}
    names = {label: StringAttr(ways_of(label)[way]) for label, way in merged.items()}
    root.attributes[key] = DictionaryAttr.of(names)
