"""The passes that `variform opt` offers. Each is imported when it is asked for."""

import inspect
import pkgutil
from collections.abc import Iterable

from variform.frontends.extension import Extension
from variform.ir.passes import Pass

_HOMES = {
    "align-insertions": "transforms.graph.alignment:AlignInsertions",
    "canonicalize": "transforms.canonicalize:Canonicalize",
    "choose-layouts": "transforms.graph.layouts:ChooseLayouts",
    "collapse-loops": "transforms.graph.collapse:CollapseLoops",
    "convert-to-spirv": "codegen.spirv.conversion.kernel:ConvertToSpirv",
    "cse": "transforms.cse:CSE",
    "dce": "transforms.dce:DCE",
    "decompose": "transforms.graph.decompose:Decompose",
    "defer-scales": "transforms.graph.scales:DeferScales",
    "drop-roundings": "transforms.graph.roundings:DropRoundings",
    "drop-unit-dims": "transforms.graph.normalize:DropUnitDims",
    "expand-math": "transforms.math.expand:ExpandMath",
    "fold-constants": "transforms.graph.constants:FoldConstants",
    "fold-copies": "transforms.graph.fusion:FoldCopies",
    "fold-padding": "transforms.graph.padding:FoldPadding",
    "form-kernels": "transforms.graph.grouping:FormKernels",
    "fuse-attention": "transforms.graph.attention:FuseAttention",
    "fuse-elementwise": "transforms.graph.fusion:FuseElementwise",
    "fuse-transposes": "transforms.graph.fusion:FuseTransposes",
    "hal-check-inputs": "transforms.hal.inputs:CheckInputs",
    "hal-guard-assumptions": "transforms.hal.selection:GuardAssumptions",
    "hal-hoist-constant-dispatches": "transforms.hal.hoisting:HoistConstantDispatches",
    "hal-hoist-loop-invariants": "transforms.hal.hoisting:HoistLoopInvariants",
    "hal-unroll-loops": "transforms.hal.unrolling:UnrollHostLoops",
    "hal-infer-buffer-types": "transforms.hal.buffer_types:InferBufferTypes",
    "hal-materialize-selection": "transforms.hal.selection:MaterializeSelection",
    "hal-memoize-command-buffers": "transforms.hal.memoize:MemoizeCommandBuffers",
    "hal-memoize-device-queries": "transforms.hal.selection:MemoizeDeviceQueries",
    "hal-place-barriers": "transforms.hal.barriers:PlaceBarriers",
    "hal-plan-arenas": "transforms.hal.arena:PlanArenas",
    "hal-prune-variants": "transforms.hal.selection:PruneVariants",
    "inline": "transforms.inline:Inline",
    "join-reductions": "transforms.graph.joining:JoinReductions",
    "keep-intermediates-wide": "transforms.graph.roundings:KeepIntermediatesWide",
    "keep-operands-narrow": "transforms.graph.widening:KeepOperandsNarrow",
    "keep-weights-narrow": "transforms.graph.widening:KeepWeightsNarrow",
    "lower-quantization": "transforms.graph.quantization:LowerQuantization",
    "lower-to-upstream": "transforms.upstream:LowerToUpstream",
    "narrow-to-integers": "transforms.graph.narrowing:NarrowToIntegers",
    "narrow-to-bf16": "transforms.graph.bfloats:NarrowToBf16",
    "version-short-axes": "transforms.graph.short_axes:VersionShortAxes",
    "merge-narrow-loops": "transforms.graph.narrow_loops:MergeNarrowLoops",
    "pass-offsets": "transforms.graph.offsets:PassOffsets",
    "pass-sizes": "transforms.graph.extents:PassSizes",
    "outline-kernels": "transforms.graph.outlining:OutlineKernels",
    "pack-operands": "transforms.graph.operands:PackOperands",
    "pack-weights": "transforms.graph.packing:PackWeights",
    "recognize-gelu": "transforms.graph.idioms:RecognizeGelu",
    "resolve-sizes": "transforms.graph.normalize:ResolveSizes",
    "simplify-normalizations": "transforms.graph.idioms:SimplifyNormalizations",
    "spirv-update-vce": "codegen.spirv.requirements:UpdateVce",
    "choose-forms": "transforms.graph.forms:ChooseForms",
    "split-families": "transforms.graph.families:SplitFamilies",
    "symbol-dce": "transforms.call_graph:SymbolDCE",
    "transform-interpreter": "transforms.schedule.interpreter:TransformInterpreter",
    "use-winograd": "transforms.graph.winograd:UseWinograd",
    "widen-weights": "transforms.graph.widening:WidenWeights",
}


class PassTable:
    def __init__(self, extensions: Iterable[Extension] = ()) -> None:
        self._added = {
            kind.name: kind
            for extension in extensions
            for kind in (*extension.passes, *(type(step) for step in extension.lowering))
        }

    def find(self, name: str) -> type[Pass] | None:
        if name in self._added or name not in _HOMES:
            return self._added.get(name)
        kind: type[Pass] = pkgutil.resolve_name(f"variform.{_HOMES[name]}")
        return kind

    def all(self) -> list[type[Pass]]:
        return list(filter(None, map(self.find, sorted({*_HOMES, *self._added}))))

    def describe(self) -> str:
        summaries = {k.name: (inspect.getdoc(k) or "").partition("\n")[0] for k in self.all()}
        return "\n".join(f"--{name:<32}{summary}" for name, summary in summaries.items())
