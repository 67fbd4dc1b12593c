"""Operators that read or change a shape and keep every element."""

from typing import Any

from variform.builder import Tensor, arrays
from variform.builder.dtypes import INT64
from variform.builder.host import HostSizes
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


@OPERATORS.define("Identity")
def identity(node: Node, x: Any) -> Any:
    return x


@OPERATORS.define("Shape")
def shape(node: Node, x: Tensor) -> Tensor:
    sizes = x.shape[node.int("start", 0) : node.int("end", x.rank)]
    return node.builder.constant(list(map(node.host.simplified, sizes)), INT64)


@OPERATORS.define("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return arrays.reshape(node.builder.constant([product(x.shape)], INT64), [])


@OPERATORS.define("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    host, sizes = node.host, shape.sizes()
    # An entry that is another tensor's size is taken as it is, even where it turns out to be 0.
    is_size = [host.lowest(size) >= 0 and size != 0 for size in sizes]
    if not node.flag("allowzero"):
        for axis, own in enumerate(x.shape[: len(sizes)]):
            if not is_size[axis]:
                sizes[axis] = host.select(host.equal(sizes[axis], 0), own, sizes[axis])
    if all(size == -1 or host.lowest(size) >= 0 for size in sizes):
        return arrays.reshape(x, [None if size == -1 else size for size in sizes])
    return arrays.reshape(x, _fill_in(host, sizes, product(x.shape)))


def _fill_in(host: HostSizes, sizes: list[Size], count: Size) -> list[Size]:
    """Resolves a -1 whose place is only known when the model runs."""
    is_open = [host.equal(size, -1) for size in sizes]
    pairs = list(zip(is_open, sizes, strict=True))
    host.require_at_least(1, sum(host.select(each, 1, 0) for each in is_open), "two sizes are -1")
    rest = count // host.maximum(product(host.select(each, 1, size) for each, size in pairs), 1)
    return [host.select(each, rest, size) for each, size in pairs]


@OPERATORS.define("Flatten")
def flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.int("axis")
    axis = axis if axis == x.rank else x.axis(axis)
    return arrays.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@OPERATORS.define("Squeeze")
def squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.ints("axes", []) if axes is None else axes.numbers("axes")
    if not chosen:
        for axis, size in enumerate(x.shape):
            message = f"axis {axis} is 1, which changes the rank; fix it with --shape"
            if node.guess(node.host.equal(size, 1), False, message, label=axis):
                chosen.append(axis)
    return arrays.squeeze(x, *sorted(set(map(x.axis, chosen))))


@OPERATORS.define("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return arrays.unsqueeze(x, *(node.ints("axes") if axes is None else axes.numbers("axes")))


@OPERATORS.define("Transpose")
def transpose(node: Node, x: Tensor) -> Tensor:
    return arrays.transpose(x, node.ints("perm", range(x.rank)[::-1]))


@OPERATORS.define("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return arrays.expand(x, shape.sizes())


@OPERATORS.define("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    counts = repeats.sizes()
    if len(counts) != x.rank:
        raise CompileError(f"has {len(counts)} repeats for rank {x.rank}")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = [size for pair in pairs for size in pair]
    copies = node.builder.parallel(spread, [x.at(*dims(2 * x.rank)[1::2])], lambda element: element)
    return arrays.reshape(copies, [count * size for count, size in pairs])


@OPERATORS.define("DepthToSpace")
def depth_to_space(node: Node, x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    block = node.int("blocksize")
    depth = channels // block**2
    if node.choice("mode", "DCR", "CRD") == "DCR":
        parts, order = [block, block, depth], (0, 3, 4, 1, 5, 2)
    else:
        parts, order = [depth, block, block], (0, 1, 4, 2, 5, 3)
    moved = arrays.transpose(arrays.reshape(x, [batch, *parts, height, width]), order)
    return arrays.reshape(moved, [batch, depth, height * block, width * block])


@OPERATORS.define("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    block = node.int("blocksize")
    rows, columns = height // block, width // block
    is_depth_first = node.choice("mode", "DCR", "CRD") == "DCR"
    order = (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4)
    blocks = arrays.reshape(x, [batch, channels, rows, block, columns, block])
    return arrays.reshape(
        arrays.transpose(blocks, order), [batch, channels * block**2, rows, columns]
    )
