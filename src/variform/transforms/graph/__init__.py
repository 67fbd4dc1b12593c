"""Passes over whole tensors, from an imported model to dispatches of kernels."""

from collections.abc import Mapping, Sequence

from variform.ir.passes import Pass
from variform.transforms.canonicalize import Canonicalize
from variform.transforms.cse import CSE
from variform.transforms.graph.alignment import AlignInsertions
from variform.transforms.graph.bfloats import NarrowToBf16
from variform.transforms.graph.caches import AppendInPlace
from variform.transforms.graph.collapse import CollapseLoops
from variform.transforms.graph.constants import FoldConstants
from variform.transforms.graph.decompose import Decompose
from variform.transforms.graph.families import FamilyPasses, ForFamily, SplitFamilies
from variform.transforms.graph.forms import ChooseForms
from variform.transforms.graph.fusion import FoldCopies, FuseElementwise, FuseTransposes
from variform.transforms.graph.grouping import FormKernels
from variform.transforms.graph.idioms import RecognizeGelu, SimplifyNormalizations
from variform.transforms.graph.layouts import ChooseLayouts
from variform.transforms.graph.narrowing import NarrowToIntegers
from variform.transforms.graph.normalize import DropUnitDims, ResolveSizes
from variform.transforms.graph.offsets import PassOffsets
from variform.transforms.graph.packing import PackWeights
from variform.transforms.graph.quantization import LowerQuantization
from variform.transforms.graph.roundings import DropRoundings, KeepIntermediatesWide
from variform.transforms.graph.scales import DeferScales
from variform.transforms.graph.widening import KeepWeightsNarrow

__all__ = ["dispatch_passes", "narrowing_pass", "optimize_passes"]


def narrowing_pass(precision: str) -> Pass:
    return NarrowToIntegers({"int8": 8, "int4": 4}.get(precision, 32))


def optimize_passes(precision: str = "f32", before_narrowing: Sequence[Pass] = ()) -> list[Pass]:
    """What is good for every device."""
    return [
        Canonicalize(),
        *before_narrowing,
        AppendInPlace(precision),
        narrowing_pass(precision),
        LowerQuantization(),
        ResolveSizes(),
        KeepIntermediatesWide(),
        Decompose(),
        DropUnitDims(),
        FoldCopies(),
        KeepWeightsNarrow(),
        FoldConstants(),
        CSE(),
        SimplifyNormalizations(),
        DeferScales(),
        FuseElementwise(),
        RecognizeGelu(),
        ChooseLayouts(),
        FuseTransposes(),
        FoldConstants(),
        NarrowToBf16(on_request=precision != "bf16"),
        CSE(),
    ]


def dispatch_passes(families: Mapping[str, FamilyPasses]) -> list[Pass]:
    """Makes a nested module of kernels and host functions for each device family."""
    return [
        SplitFamilies(tuple(families)),
        *(ForFamily(name, (ChooseForms(own.runs_procedures),)) for name, own in families.items()),
        *(ForFamily(name, own.before_grouping) for name, own in families.items()),
        DropRoundings(),
        FormKernels(),
        *(ForFamily(name, own.after_grouping) for name, own in families.items()),
        CollapseLoops(),
        PackWeights(),
        *(ForFamily(name, own.after_packing) for name, own in families.items()),
        AlignInsertions(),
        CSE(),
        *(ForFamily(name, own.outlining) for name, own in families.items()),
        PassOffsets(),
        *(ForFamily(name, own.finishing) for name, own in families.items()),
    ]
