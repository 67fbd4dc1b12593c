"""Passes over whole tensors, from an imported model to dispatches of kernels."""

from collections.abc import Sequence

from variform.ir.passes import Pass
from variform.transforms.canonicalize import Canonicalize
from variform.transforms.cse import CSE
from variform.transforms.graph.alignment import AlignInsertions
from variform.transforms.graph.attention import FuseAttention
from variform.transforms.graph.collapse import CollapseLoops
from variform.transforms.graph.constants import FoldConstants
from variform.transforms.graph.decompose import Decompose
from variform.transforms.graph.families import ForFamily, SplitFamilies
from variform.transforms.graph.fusion import FoldCopies, FuseElementwise, FuseTransposes
from variform.transforms.graph.grouping import FormKernels
from variform.transforms.graph.idioms import RecognizeGelu, SimplifyNormalizations
from variform.transforms.graph.layouts import ChooseLayouts
from variform.transforms.graph.normalize import DropUnitDims, ResolveSizes
from variform.transforms.graph.operands import PackOperands
from variform.transforms.graph.outlining import OutlineKernels
from variform.transforms.graph.packing import PackWeights
from variform.transforms.graph.padding import FoldPadding
from variform.transforms.graph.quantization import LowerQuantization
from variform.transforms.graph.roundings import DropRoundings, KeepIntermediatesWide
from variform.transforms.graph.widening import KeepOperandsNarrow, KeepWeightsNarrow, WidenWeights
from variform.transforms.graph.winograd import UseWinograd

__all__ = ["dispatch_passes", "optimize_passes"]


def optimize_passes() -> list[Pass]:
    """What is good for every device."""
    return [
        Canonicalize(),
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
        FuseElementwise(),
        RecognizeGelu(),
        ChooseLayouts(),
        FuseTransposes(),
        FoldConstants(),
        CSE(),
    ]


def dispatch_passes(families: Sequence[str]) -> list[Pass]:
    """Makes a nested module of kernels and host functions for each device family."""
    return [
        SplitFamilies(tuple(families)),
        ForFamily("vulkan", (KeepOperandsNarrow(),)),
        DropRoundings(),
        FormKernels(),
        ForFamily("cpu", (FuseAttention(),)),
        CollapseLoops(),
        PackWeights(),
        ForFamily("cpu", (PackOperands(), WidenWeights(), UseWinograd(), FoldPadding())),
        AlignInsertions(),
        CSE(),
        ForFamily("cpu", (OutlineKernels(),)),
        ForFamily("vulkan", (OutlineKernels(for_gpu=True),)),
    ]
