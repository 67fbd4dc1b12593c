"""The order of the hal passes."""

from collections.abc import Sequence

from variform.ir.passes import Pass
from variform.transforms.canonicalize import Canonicalize
from variform.transforms.cse import CSE
from variform.transforms.graph.families import ForFamily
from variform.transforms.hal.arena import PlanArenas
from variform.transforms.hal.barriers import PlaceBarriers
from variform.transforms.hal.buffer_types import InferBufferTypes
from variform.transforms.hal.conversion import ConvertFlowToHal
from variform.transforms.hal.executables import VariantDescription
from variform.transforms.hal.hoisting import HoistConstantDispatches, HoistLoopInvariants
from variform.transforms.hal.host import OnHostCode
from variform.transforms.hal.inputs import CheckInputs
from variform.transforms.hal.memoize import MemoizeCommandBuffers
from variform.transforms.hal.selection import (
    GuardAssumptions,
    MaterializeSelection,
    MemoizeDeviceQueries,
    PruneVariants,
)
from variform.transforms.hal.unrolling import UnrollHostLoops

_SIMPLIFY = OnHostCode((Canonicalize(), CSE()))


def hal_passes(variants: Sequence[VariantDescription]) -> list[Pass]:
    # A CPU's host program is compiled, and a trip of it costs too little to be worth more code.
    interpreted = sorted({variant.family for variant in variants} - {"cpu"})
    return [
        _SIMPLIFY,
        HoistConstantDispatches(),
        HoistLoopInvariants(),
        *(ForFamily(family, (UnrollHostLoops(),)) for family in interpreted),
        ConvertFlowToHal(tuple(variants)),
        _SIMPLIFY,
        PlaceBarriers(),
        PlanArenas(),
        InferBufferTypes(),
        _SIMPLIFY,
        MemoizeCommandBuffers(),
        CheckInputs(),
    ]


def selection_passes() -> list[Pass]:
    """These follow code generation, which may add to a variant's condition."""
    return [
        MaterializeSelection(),
        _SIMPLIFY,
        PruneVariants(),
        GuardAssumptions(),
        MemoizeDeviceQueries(),
        _SIMPLIFY,
    ]
