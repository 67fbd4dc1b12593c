"""Named ops that sum products, or pool, over their reduction loops."""

from collections.abc import Sequence
from typing import ClassVar

from variform.dialects.linalg import scalars
from variform.dialects.linalg.named import MAPS_CLAUSE, RESULTS, NamedOp, Remappable, cast_kind
from variform.dialects.linalg.structured import MAPS, OPERANDS
from variform.ir.affine import AffineMap, dim
from variform.ir.attributes import ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.expressions import Size
from variform.ir.fields import Attr, OptionalAttr, instance_of
from variform.ir.types import I64


class ContractionOp(NamedOp):
    """`indices` names the axes of each input and of the output. `y+i` slides a window."""

    indices: ClassVar[str]

    @property
    def input_count(self) -> int:
        return 2

    def window_steps(self, key: str) -> list[int]:
        """The "strides" or the "dilations": one for each sliding axis."""
        return [1] * self.indices.count("+")

    def maps(self) -> Sequence[AffineMap]:
        operands = [axes.split() for axes in self.indices.split(",")]
        named = [*operands[-1], *(n for axes in operands for axis in axes for n in axis.split("+"))]
        loops = {name: dim(position) for position, name in enumerate(dict.fromkeys(named))}
        steps = zip(self.window_steps("strides"), self.window_steps("dilations"), strict=True)

        def index(axis: str) -> Size:
            if "+" not in axis:
                return loops[axis]
            (position, offset), (stride, dilation) = axis.split("+"), next(steps)
            return loops[position] * stride + loops[offset] * dilation

        return [AffineMap(len(loops), tuple(map(index, axes))) for axes in operands]

    def compute(self, builder: Builder, arguments: Sequence[Value]) -> Value:
        *inputs, total = arguments
        factors = [scalars.convert(builder, v, total.type, self.casts_signed) for v in inputs]
        return scalars.apply(builder, "add", total, scalars.apply(builder, "mul", *factors))


class MatmulOp(Remappable, ContractionOp):
    """Its own `indexing_maps` may transpose and broadcast the operands."""

    indexing_maps = OptionalAttr(MAPS)
    cast = cast_kind()

    syntax = f"{MAPS_CLAUSE} attr-dict {OPERANDS} {RESULTS}"


class ContractOp(ContractionOp):
    """A sum of products, over the loops that its maps leave out of the output."""

    name = "linalg.contract"
    indexing_maps = Attr(MAPS)
    cast = cast_kind()

    syntax = f"`indexing_maps` `=` $indexing_maps attr-dict {OPERANDS} {RESULTS}"

    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps or self.fail("needs one indexing map for each operand")


class WindowOp(ContractionOp):
    strides = OptionalAttr(instance_of(ElementsAttr))
    dilations = OptionalAttr(instance_of(ElementsAttr))

    def window_steps(self, key: str) -> list[int]:
        given, ones = self.attributes.get(key), super().window_steps(key)
        if not isinstance(given, ElementsAttr):
            return ones
        if given.type.shape != (len(ones),) or given.type.element is not I64:
            self.fail(f"attribute '{key}' must hold {len(ones)} 64-bit integers")
        return [int(step) for step in given.array]


class PoolingOp(WindowOp):
    """Of the second input, only the shape matters: it is the window's."""

    function: ClassVar[str]

    def compute(self, builder: Builder, arguments: Sequence[Value]) -> Value:
        value, _, total = arguments
        value = scalars.convert(builder, value, total.type)
        return scalars.apply(builder, self.function, total, value)


_NCHW_POOL, _NHWC_POOL = "n c y+i x+j, i j, n c y x", "n y+i x+j c, i j, n y x c"
CONTRACTION_OPS = [
    MatmulOp.named("linalg.matmul", indices="m k, k n, m n"),
    MatmulOp.named("linalg.batch_matmul", indices="b m k, b k n, b m n"),
    ContractionOp.named("linalg.dot", indices="k, k,"),
    ContractionOp.named("linalg.matvec", indices="m k, k, m"),
    ContractionOp.named("linalg.vecmat", indices="k, k n, n"),
    ContractionOp.named("linalg.batch_matvec", indices="b m k, b k, b m"),
    ContractionOp.named("linalg.batch_vecmat", indices="b k, b k n, b n"),
    ContractionOp.named("linalg.conv_1d", indices="x+j, j, x"),
    ContractionOp.named("linalg.conv_2d", indices="y+i x+j, i j, y x"),
    WindowOp.named("linalg.conv_1d_ncw_fcw", indices="n c x+j, f c j, n f x"),
    WindowOp.named("linalg.conv_1d_nwc_wcf", indices="n x+j c, j c f, n x f"),
    WindowOp.named("linalg.conv_2d_nchw_fchw", indices="n c y+i x+j, f c i j, n f y x"),
    WindowOp.named("linalg.conv_2d_nhwc_hwcf", indices="n y+i x+j c, i j c f, n y x f"),
    WindowOp.named("linalg.conv_2d_nhwc_fhwc", indices="n y+i x+j c, f i j c, n y x f"),
    WindowOp.named("linalg.conv_2d_ngchw_gfchw", indices="n g c y+i x+j, g f c i j, n g f y x"),
    WindowOp.named("linalg.conv_3d_ncdhw_fcdhw", indices="n c z+h y+i x+j, f c h i j, n f z y x"),
    WindowOp.named("linalg.conv_3d_ndhwc_dhwcf", indices="n z+h y+i x+j c, h i j c f, n z y x f"),
    WindowOp.named("linalg.depthwise_conv_2d_nchw_chw", indices="n c y+i x+j, c i j, n c y x"),
    WindowOp.named("linalg.depthwise_conv_2d_nhwc_hwc", indices="n y+i x+j c, i j c, n y x c"),
    WindowOp.named("linalg.depthwise_conv_2d_nhwc_hwcm", indices="n y+i x+j c, i j c m, n y x c m"),
    PoolingOp.named("linalg.pooling_nchw_max", function="max_signed", indices=_NCHW_POOL),
    PoolingOp.named("linalg.pooling_nchw_sum", function="add", indices=_NCHW_POOL),
    PoolingOp.named("linalg.pooling_nhwc_max", function="max_signed", indices=_NHWC_POOL),
    PoolingOp.named("linalg.pooling_nhwc_min", function="min_signed", indices=_NHWC_POOL),
    PoolingOp.named("linalg.pooling_nhwc_sum", function="add", indices=_NHWC_POOL),
]
