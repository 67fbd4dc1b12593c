"""The tiles and blocks of products, convolutions and attention on a CPU, before any tuning."""

from functools import partial
from itertools import takewhile
from typing import NamedTuple

from variform.codegen.llvm.estimates import (
    BLOCK_ELEMENTS,
    even_share,
    has_slow_masks,
    likely_count,
    native_width,
    tiles_in,
)
from variform.codegen.llvm.targets import CpuTarget
from variform.dialects.flow import Role
from variform.dialects.linalg import GenericOp
from variform.dialects.nn import DotPairsOp
from variform.dialects.sizes import loop_sizes
from variform.dialects.tensor import ExtractOp
from variform.ir.expressions import TYPICAL_SIZE, Size, product
from variform.ir.traits import ConstantLike
from variform.ir.types import byte_width
from variform.transforms.graph.roles import PANEL
from variform.transforms.kernel.families import (
    Classification,
    has_borders,
    slides_along,
)
from variform.transforms.kernel.preparing import sharing_loops
from variform.transforms.kernel.structure import read_inputs
from variform.transforms.kernel.tile_sizes import for_one_item

# Two multiply-add units with a latency of four cycles need this many independent sums.
_CHAINS = 8
# Rows that share one reading of the weights. Fewer wait for memory; more leave threads idle.
_BLOCK_ROWS, _STATIC_BLOCK_ROWS = 64, 112
# A strip is the weights that one register tile's columns need. Up to the first size, it stays in
# the second-level cache. A larger one is cut along the reduction into slabs of the second size.
_STRIP_BYTES, _SLAB_BYTES = 400 << 10, 192 << 10
# A workgroup reads this many neighbours in each row of a factor that isn't in panels.
_BAND_COLUMNS = 512
# With no more weights than this, leftover rows cost a few microseconds even one at a time.
_FEW_WEIGHTS = 64 << 10
# So few weights arrive with the first tile of rows, which leaves nothing to fetch ahead.
_RESIDENT_WEIGHTS = 6 << 10
# Where words are taken in halves, this many columns share a workgroup's widening of its rows.
_WIDENED_COLUMNS = 192
# Enough workgroups for the threads of a large machine to share, when there is the work.
_WORKGROUPS = 16
_LONG_SUM, _WINDOW_TAPS = 128, 9
# Weights of this size stay in the cores' own caches from one step of a recurrence to the next.
_CACHED_BYTES = 3 << 20
# An epilogue of more ops than this, over a whole tile, would be most of a kernel's compile time.
_LONGEST_EPILOGUE, _GATHER_OPS, _WHOLE_DEPTH = 1000, 30, 4096


def orders_words(roles: tuple[Role, ...], target: CpuTarget) -> bool:
    """Whether a product follows its table. Two words of a panel must fit in four registers."""
    is_wide = 2 * native_width(target) >= PANEL
    return (
        "ordered" in roles and is_wide and target.multiplies_pairs and not target.multiplies_bytes
    )


def takes_halves(roles: tuple[Role, ...], target: CpuTarget) -> bool:
    """Whether a product's words are multiplied in two halves, for want of an instruction."""
    if "bf16" in roles:
        return not target.multiplies_bf16
    if "bytes" not in roles or "codes" in roles or target.multiplies_bytes:
        return False
    if orders_words(roles, target):
        return False
    return target.is_wasm or (target.multiplies_pairs and "small_pairs" not in roles)


def widens_panels(roles: tuple[Role, ...], target: CpuTarget) -> bool:
    """With four lanes, a tile has too few rows to hide taking its bf16 weights apart."""
    is_narrow = native_width(target) == 4 and not target.is_wasm
    return "bf16" in roles and is_narrow and takes_halves(roles, target)


def choose(kernel: Classification, anchor: GenericOp, target: CpuTarget) -> dict[str, int]:
    shape = _RegisterProduct.of(anchor, kernel.roles)
    choices = MODELS[kernel.family](shape, target)
    if choices.get("in_slabs") == 0 and _has_long_epilogue(kernel, choices, target):
        choices |= {"in_slabs": 1, "slab_terms": _WHOLE_DEPTH}
    return choices


def _has_long_epilogue(kernel: Classification, tile: dict[str, int], target: CpuTarget) -> bool:
    """Whether it should be a loop over the rows, and not be written out for a register tile."""
    if kernel.root is None or kernel.root is kernel.anchor or "codes" in kernel.roles:
        return False
    steps = (op for op in kernel.root.body if not isinstance(op, ConstantLike))
    length = sum(_GATHER_OPS if isinstance(op, ExtractOp) else 1 for op in steps)
    return length * tile["rows"] * tile["columns"] // native_width(target) > _LONGEST_EPILOGUE


class _RegisterProduct(NamedTuple):
    """A contraction as the register tile sees it. `rows` is 1 if no loop shares its loads."""

    lines: int
    rows: Size
    columns: Size
    depth: Size
    batch: int
    element_bytes: int
    # Whether no loop shares a vector's load, as when the lanes of every input differ.
    lanewise: bool
    # The innermost reduction loop: for a convolution, a line of its window.
    run: Size
    of_bytes: bool
    roles: tuple[Role, ...]
    of_bf16: bool
    in_panels: bool
    # How many weights are decoded from one load, as from a word of 4-bit codes; else 0.
    codes: int
    # Along how many of the last loops a window slides. If any, the lanes are pixels.
    slides: int
    gathers: bool
    has_borders: bool
    # Whether several words are summed in 16 bits.
    in_halves: bool

    @staticmethod
    def of(op: GenericOp, roles: tuple[Role, ...]) -> "_RegisterProduct":
        sizes, parallel, sharing = loop_sizes(op), op.parallel_loops, sharing_loops(op)
        lane = parallel[-1] if parallel else None
        slides = sum(1 for _ in takewhile(partial(slides_along, op), reversed(parallel)))
        lanewise = all(lane in map.used_dims for _, map in read_inputs(op))
        lanewise |= slides > 1 and not sharing
        shared = [sizes[loop] for loop in (parallel[:-1] if lanewise else sharing)]
        lines, rows = [1, 1, *shared][-2:]
        outer = likely_count(*(sizes[loop] for loop in parallel[:-1]))
        return _RegisterProduct(
            lines=likely_count(lines),
            rows=rows,
            columns=1 if lane is None else sizes[lane],
            depth=product(sizes[loop] for loop in op.reduction_loops),
            batch=max(1, outer // likely_count(lines, rows)),
            element_bytes=max(byte_width(a.type) for a in op.body.arguments),
            lanewise=lanewise,
            run=sizes[op.reduction_loops[-1]],
            of_bytes="bytes" in roles,
            roles=roles,
            of_bf16="bf16" in roles,
            in_panels="packed" in roles,
            codes=_codes(op, roles),
            slides=slides,
            gathers=bool(op.find_all(ExtractOp)),
            has_borders=slides > 0 and has_borders(op),
            in_halves=bool(op.find_all(DotPairsOp)),
        )


def _codes(op: GenericOp, roles: tuple[Role, ...]) -> int:
    if "codes" not in roles:
        return 0
    # A body that multiplies bytes takes all of a word's codes itself.
    return 1 if "bytes" in roles else likely_count(loop_sizes(op)[op.reduction_loops[-1]])


def _parts(size: Size, tile: int) -> list[tuple[float, int]]:
    """How many tiles of each size cover an extent. A dynamic one has half a tile left over."""
    if isinstance(size, int):
        return [(size // tile, tile), *([(1, size % tile)] if size % tile else [])]
    if isinstance(item := for_one_item(size), int):
        return [(tiles_in(item, tile), tile)]
    return [(TYPICAL_SIZE / tile - 0.5, tile), (1, tiles_in(tile, 2))]


def _register_tile(shape: _RegisterProduct, target: CpuTarget) -> tuple[int, int]:
    """The rows and columns that take the fewest issue slots over the whole product."""
    lanes = target.vector_bytes // max(shape.element_bytes, 4)
    if orders_words(shape.roles, target):
        # The other registers hold two words of each factor, and their products.
        return even_share(likely_count(shape.rows), target.vector_registers // 4), PANEL
    # Without an instruction for it, a product of words holds its weights as two halves.
    is_in_steps = shape.of_bytes and not target.multiplies_bytes
    parts = 2 if is_in_steps and not target.multiplies_pairs else 1
    spare = target.vector_registers - (2 + parts if is_in_steps else 1 if target.has_fma else 2)
    if takes_halves(shape.roles, target) and not widens_panels(shape.roles, target):
        parts, spare = 2, target.vector_registers - 2
        if target.is_wasm and likely_count(shape.rows) > 1:
            # Sums that spill cost an engine less than taking the weights apart for each row.
            return even_share(likely_count(shape.rows), 4), 16

    # Codes keep their word and their scale in registers, and take a few instructions each.
    decoding = 3 if shape.codes else 0
    halving = 0.75 if shape.of_bytes and takes_halves(shape.roles, target) else 0

    def fits(rows: int, columns: int) -> bool:
        vectors = tiles_in(min(columns, likely_count(shape.columns)), lanes)
        if shape.codes and shape.of_bytes:
            # Each sum has a block's own beside it, and a word gives several vectors of codes.
            return rows * vectors <= max(target.vector_registers // 4, 6 * shape.in_halves)
        return rows * vectors + (max(parts, decoding) * vectors if rows > 1 else 0) <= spare

    def slots(rows: int, columns: int) -> float:
        vectors = tiles_in(columns, lanes)
        loads = rows * vectors + vectors if shape.lanewise else rows + vectors
        # A vector load costs a little more: it reads the second-level cache, and scalars the first.
        work = (rows + decoding + halving) * vectors
        return max(work, loads, _CHAINS) + 0.1 * loads + 0.25 * vectors

    def cost(tile: tuple[int, int]) -> float:
        return sum(
            row_count * column_count * slots(rows, columns)
            for row_count, rows in _parts(shape.rows, tile[0])
            for column_count, columns in _parts(shape.columns, tile[1])
        )

    # More rows than a cache set has ways would evict each other at power-of-two strides.
    most_rows = min(8, likely_count(shape.rows))
    is_wide = isinstance(shape.columns, int) and min(shape.columns, 128) >= _CHAINS // 2 * lanes
    if shape.lanewise and is_wide and not isinstance(shape.rows, int):
        # Its rows share nothing, and one has chains enough to keep up with the cache.
        most_rows = 1
    row_options = range(1, 1 + most_rows)
    tiles = [(rows, columns) for rows in row_options for columns in (16, 32, 48, 64, 128)]
    return min((tile for tile in tiles if fits(*tile)), key=cost, default=(1, 16))


def _slab_choices(shape: _RegisterProduct, rows: int, columns: int) -> dict[str, int]:
    """Slabs pay only where a strip is read again, by another tile of rows."""
    term_bytes = min(columns, likely_count(shape.columns)) * shape.element_bytes
    is_reread = not shape.lanewise and shape.lines * likely_count(shape.rows) > rows
    terms = _SLAB_BYTES // term_bytes
    if isinstance(shape.depth, int):
        is_deep = shape.depth * term_bytes > _STRIP_BYTES
        terms = even_share(likely_count(shape.depth), terms)
    else:
        is_deep = shape.in_panels
    return {"in_slabs": int(is_deep and is_reread and not shape.codes), "slab_terms": terms}


def _last_rows(shape: _RegisterProduct, columns: int, target: CpuTarget) -> int:
    """The tile for the rows that are left over; 0 for one version for each number of them."""
    if shape.codes or (target.is_wasm and takes_halves(shape.roles, target)):
        return 0
    if shape.lines * shape.batch * likely_count(shape.depth, shape.columns) <= _FEW_WEIGHTS:
        return 1
    vectors = tiles_in(min(columns, likely_count(shape.columns)), native_width(target))
    return 2 if 2 * vectors >= _CHAINS else 4


def _unrolls(target: CpuTarget) -> bool:
    """Small tiles repay it. Engines unroll by themselves, and some put a trip's loads first."""
    return target.vector_registers <= 16 and not target.is_wasm


def _product_choices(shape: _RegisterProduct, target: CpuTarget) -> dict[str, int]:
    """A workgroup is one strip of weights by a block of rows. Threads take neighbouring
    workgroups, so each stays on the rows that it wrote in the kernel before."""
    rows, columns = _register_tile(shape, target)
    tiles = tiles_in(likely_count(shape.columns), columns)
    is_widened = takes_halves(shape.roles, target)
    # With fewer than four workgroups side by side, one slow thread would hold up the others.
    sharing = min(_WIDENED_COLUMNS, max(_WIDENED_COLUMNS // 2, tiles * columns // 4))
    column_tiles = even_share(tiles, sharing // columns) if is_widened else 1
    strips = shape.batch * tiles_in(tiles, column_tiles)
    most = _BLOCK_ROWS
    known_rows = isinstance(for_one_item(shape.rows), int)
    if known_rows:
        total = shape.lines * likely_count(shape.rows)
        most = max(rows, min(_STATIC_BLOCK_ROWS, total * strips // _WORKGROUPS))
    static_columns = isinstance(shape.columns, int)
    has_any_remainder = static_columns and not known_rows
    last_rows = _last_rows(shape, columns, target) if has_any_remainder else 0
    is_in_words = shape.of_bytes or shape.of_bf16
    return _slab_choices(shape, rows, columns) | {
        "rows": rows,
        "columns": columns,
        "block_lines": even_share(shape.lines, most // likely_count(shape.rows)),
        "row_tiles": tiles_in(even_share(likely_count(shape.rows), most), rows),
        "column_tiles": column_tiles,
        "row_step": int(has_any_remainder and not last_rows),
        "last_rows": last_rows,
        "column_step": 0 if static_columns else max(native_width(target), 8),
        "unroll": shape.codes or (4 if _unrolls(target) and not is_in_words else 1),
        "chains": 1,
        "ends": 0,
        "block_steps": 0,
        "prefetch": 0 if likely_count(shape.depth, shape.columns) <= _RESIDENT_WEIGHTS else 4,
    }


def _contraction(shape: _RegisterProduct, target: CpuTarget) -> dict[str, int]:
    if shape.slides:
        return _convolution(shape, target)
    shape = shape._replace(lines=1, batch=shape.batch * shape.lines)
    choices = _product_choices(shape, target)
    if not _is_read_in_bands(shape):
        return choices | _chain_choices(shape, choices, target)
    rows = choices["rows"] if isinstance(shape.rows, int) else min(choices["rows"], 4)
    # At least two workgroups, also for the narrowest factor that is read so.
    bands = likely_count(shape.columns) // _BAND_COLUMNS
    width = _BAND_COLUMNS * (4 if bands >= 8 else 2 if bands >= 2 else 1) // 2
    return choices | {
        "in_slabs": 2,
        "band_terms": 8,
        "rows": rows,
        "row_tiles": tiles_in(_BLOCK_ROWS, rows),
        "row_step": 1,
        "column_step": 2 * native_width(target),
        "column_tiles": width // choices["columns"],
    }


def _chain_choices(
    shape: _RegisterProduct, tile: dict[str, int], target: CpuTarget
) -> dict[str, int]:
    """Where a tile has too few sums to hide their latency, each is taken in several parts."""
    if shape.codes or shape.of_bytes or shape.of_bf16 or shape.gathers or target.is_wasm:
        return {}
    if (
        tile["rows"] > 1
        or not isinstance(shape.columns, int)
        or likely_count(shape.run) < _LONG_SUM
    ):
        return {}
    weights = shape.batch * likely_count(shape.depth, shape.columns) * shape.element_bytes
    is_streamed = shape.in_panels and weights <= _CACHED_BYTES
    if not is_streamed and shape.columns > 16:
        return {}
    # From a cache, one panel after another comes faster than several side by side.
    vectors = tiles_in(min(shape.columns, 16) * max(shape.element_bytes, 4), target.vector_bytes)
    return {"columns": 16, "column_tiles": 8, "chains": max(1, _CHAINS // vectors), "unroll": 1}


def _is_read_in_bands(shape: _RegisterProduct) -> bool:
    """Whether a factor is too large for the cache, and a strip's rows too far apart to stream."""
    if shape.in_panels or shape.lanewise or shape.gathers or shape.of_bytes or shape.codes:
        return False
    columns, depth = (
        n if isinstance(n, int) else _BAND_COLUMNS for n in (shape.columns, shape.depth)
    )
    if shape.batch > 1 and not isinstance(shape.columns, int):
        return False  # A batch's factors, such as attention's heads, are seldom so large.
    has_few_rows = not isinstance(shape.rows, int) or shape.rows <= _CHAINS
    is_large = columns * depth * shape.element_bytes > _STRIP_BYTES
    return has_few_rows and is_large and columns >= _BAND_COLUMNS


def _convolution(shape: _RegisterProduct, target: CpuTarget) -> dict[str, int]:
    choices = _product_choices(shape, target)
    if not shape.lanewise:
        return choices | {"column_tiles": 8} if shape.slides else choices
    # Depthwise and pools. With a line of the window unrolled, neighbouring pixels share their
    # loads. A workgroup takes every channel of its pixels, to read memory in order.
    vectors = tiles_in(16 * max(shape.element_bytes, 4), target.vector_bytes)
    most = min(14, target.vector_registers // vectors)
    choices |= {
        "rows": even_share(likely_count(shape.rows), most) if isinstance(shape.rows, int) else 4,
        "columns": 16,
        "block_lines": 1,
        "row_tiles": 1,
        "column_tiles": 16,
        "row_step": 0,
        "last_rows": 0,
        "unroll": shape.run if isinstance(shape.run, int) and shape.run <= 7 else 4,
        "prefetch": 0,
    }
    return choices | _along_pixels(shape, target) if shape.slides else choices


def _along_pixels(shape: _RegisterProduct, target: CpuTarget) -> dict[str, int]:
    """Each channel is an image of its own, and a workgroup takes whole lines of a few."""
    lanes, width = native_width(target), likely_count(shape.columns)
    # Lines share their loads, so a tile of them should be tall.
    is_tall = shape.slides > 1 and target.vector_registers > 16
    most = 4 if isinstance(shape.columns, int) and not is_tall else 2
    columns = max(16, lanes * even_share(tiles_in(width, lanes), most)) // 16 * 16
    rows = even_share(
        likely_count(shape.rows), max(1, (14 if is_tall else _CHAINS) * lanes // columns)
    )
    is_fixed = isinstance(shape.rows * shape.columns, int)
    # With a small window written out too, each border is at a known lane.
    peels = shape.has_borders and has_slow_masks(target) and isinstance(shape.columns, int)
    return ({"ends": 1, "unroll": _WINDOW_TAPS} if peels else {}) | {
        "rows": rows,
        "columns": columns,
        "column_step": lanes,
        "last_rows": 0 if isinstance(shape.rows, int) else 2,
        "block_lines": BLOCK_ELEMENTS // likely_count(shape.rows, shape.columns)
        if is_fixed
        else 28,
        "block_steps": 0 if is_fixed else 8 * BLOCK_ELEMENTS,
        "row_tiles": max(1, 2 * BLOCK_ELEMENTS // (rows * width)),
    }


def _attention(shape: _RegisterProduct, target: CpuTarget) -> dict[str, int]:
    """Both products use the same register tile, so it must fit a small head's width."""
    width = max(2 * native_width(target), 16)
    rows, columns = _register_tile(shape._replace(columns=width), target)
    return {
        "rows": rows,
        "columns": columns,
        "row_tiles": 4,
        "row_step": 0,
        "column_step": columns // 2,
        "unroll": 2 if _unrolls(target) else 1,
        "lanes": native_width(target) * 2,
    }


MODELS = {
    "contraction": _contraction,
    "convolution": _convolution,
    "attention": _attention,
}
