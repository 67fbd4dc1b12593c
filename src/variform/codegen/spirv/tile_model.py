"""Choosing a workgroup's tile of a product, by estimating its cycles on a typical large GPU."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from variform.transforms.gpu.matrices import MatrixUnit
from variform.transforms.gpu.staging import LANES

_CORES = 64
# What a core does in a cycle: multiply-adds without and with matrix units, and bytes that it takes
# from shared memory and from the cache that all cores share.
_MULTIPLY_ADDS, _ON_UNITS = 128, 512
_SHARED_BYTES, _CACHED_BYTES = 256, 32
# The cycles that a chunk waits for its operands, and what a core has for workgroups that wait.
_LATENCY, _RESIDENT_THREADS, _RESIDENT_BYTES = 500, 512, 65536
# Beyond this, a thread of Apple's or Intel's spills. Some go to addresses and the like.
_REGISTERS, _OTHER_REGISTERS = 128, 20
_PREFETCHED_WORDS = 32
_MOST_SHARED_BYTES = 32768
_THREAD_GRIDS = [
    (x, y, z)
    for x, y, z in itertools.product((4, 8, 16, 32), (4, 8, 16, 32), (1, 2, 4, 8, 16))
    if x * y * z in (64, 128, 256)
]


class StagedProduct(NamedTuple):
    """A step reads `row_words` for each row and `column_words` for each column, and does
    `operations` for each result."""

    batch: int
    rows: int
    columns: int
    steps: int
    row_words: int
    column_words: int
    operations: int


class Tile(NamedTuple):
    rows: int
    columns: int
    column_threads: int
    row_threads: int
    depth_threads: int
    staged_steps: int

    @property
    def height(self) -> int:
        return self.rows * self.row_threads

    @property
    def width(self) -> int:
        return self.columns * self.column_threads

    @property
    def threads(self) -> int:
        return self.column_threads * self.row_threads * self.depth_threads


def best_tile(cases: Sequence[StagedProduct], unit: MatrixUnit | None) -> Tile:
    """`cases` are one product at the sizes that it may have."""
    knobs = itertools.product((2, 4, 8), (4, 8), _THREAD_GRIDS, (1, 2, 4, 8, 16, 32))
    tiles = (Tile(rows, columns, *grid, steps) for rows, columns, grid, steps in knobs)
    fitting = [tile for tile in tiles if _fits(tile, cases[0], unit)]
    return min(fitting, key=lambda tile: math.prod(_cycles(tile, case, unit) for case in cases))


def _fits(tile: Tile, product: StagedProduct, unit: MatrixUnit | None) -> bool:
    steps, cells = tile.staged_steps, tile.width // LANES
    held = -(-tile.height * steps // tile.threads) * product.row_words
    held += -(-cells * steps // tile.threads) * LANES * product.column_words
    if unit is None:
        operands = product.row_words + tile.columns * product.column_words
        registers = tile.rows * tile.columns + operands + held + _OTHER_REGISTERS
        if registers > _REGISTERS or tile.depth_threads > steps:
            return False
    else:
        grid = unit.subgroup_grid(tile.height, tile.width, tile.threads)
        # The units' products are unrolled, and drivers are slow to compile many.
        is_deep_enough = steps * unit.step_depth / unit.depth in (1, 2, 4)
        if grid is None or tile.depth_threads > 1 or not is_deep_enough:
            return False
    is_light = held <= max(_PREFETCHED_WORDS, product.row_words + LANES * product.column_words)
    return is_light and _shared_bytes(tile, product, unit) <= _MOST_SHARED_BYTES


def _shared_bytes(tile: Tile, product: StagedProduct, unit: MatrixUnit | None) -> int:
    if unit is not None:
        results = 4 * tile.threads // unit.subgroup_size * unit.rows * unit.columns
        return unit.operand_bytes(tile.height, tile.width, tile.staged_steps) + results
    padding = max(8 // tile.staged_steps, 1) % 8
    words = (tile.height + padding) * -(-product.row_words // LANES) * LANES
    words += (tile.width + LANES * padding) * product.column_words
    partial = tile.height * tile.width * tile.depth_threads * (tile.depth_threads > 1)
    return 4 * (tile.staged_steps * words + partial)


def _cycles(tile: Tile, product: StagedProduct, unit: MatrixUnit | None) -> float:
    height, width, steps = tile.height, tile.width, tile.staged_steps
    fetched = 4 * (height * product.row_words + width * product.column_words)
    if unit is None:
        arithmetic = height * width * product.operations / _MULTIPLY_ADDS
        words = tile.rows * product.row_words + tile.columns * product.column_words
        shared = 4 * words * tile.column_threads * tile.row_threads + 2 * fetched
    else:
        grid = unit.subgroup_grid(height, width, tile.threads)
        assert grid is not None
        arithmetic = height * width * product.operations / _ON_UNITS
        # No two threads read the same part of a matrix, which halves the speed.
        shared = 2 * unit.step_bytes * (height * (grid[1] + 1) + width * (grid[0] + 1))
    # Memory serves 64 bytes at a time, however few of them a chunk takes of a row.
    fetched += height * max(64 // steps - 4 * product.row_words, 0)
    busy = arithmetic, shared / _SHARED_BYTES, fetched / _CACHED_BYTES
    chunks = -(-product.steps // steps)
    work = chunks * (steps * (max(busy) + sum(busy) / 4) + tile.threads / 4)
    work += height * width * tile.depth_threads / 16

    workgroups = product.batch * -(-product.rows // height) * -(-product.columns // width)
    on_a_core = max(workgroups / _CORES + 0.5, 1)
    room = _RESIDENT_BYTES // _shared_bytes(tile, product, unit)
    together = min(on_a_core, _RESIDENT_THREADS // tile.threads, room)
    # A core has four schedulers, and each needs two subgroups to keep it busy.
    work *= math.sqrt(max(256 / (together * tile.threads), 1))
    return on_a_core * (work + (chunks + tile.depth_threads / 8) * _LATENCY / together / 2)
