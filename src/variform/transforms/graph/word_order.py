"""Sorting the words of a product's weights by how cheaply they can be multiplied, and exactly.

Without a dot instruction, x86 sums pairs of products in 16 bits, and then widens them. Where the
weights are small, two words can share that widening. Where they are large, even one pair is too
much, and the word must be taken apart. Which is which is known when the model is compiled.
"""

from math import prod

import numpy as np

from variform.dialects.arith import Array
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import loop_sizes
from variform.transforms.graph.roles import PANEL, typical
from variform.transforms.kernel.ordering import FEWEST_ROWS
from variform.transforms.kernel.word_products import LARGEST_SUM

# How often the words that are left over get new partners.
_ROUNDS = 8
_COUPLED, _SINGLE, _LARGE = range(3)
# The time for a word of each kind, and that of starting a run's loops.
_COSTS, _RUN_COST = (0.78, 1.02, 1.45), 0.5
# The same for a kernel that takes every word in halves, and so prepares for that.
_ALL_IN_HALVES, _LEAST_GAIN = 1.25, 1.03


def useful_order(product: GenericOp, weights: Array) -> Array | None:
    """`word_order`, if the weights are in panels, several rows meet them, and it saves time."""
    runs = _runs(weights)
    if weights.shape[-2:] != (PANEL, 4) or len(runs) < 2 or not 0 < runs[-1] < 1 << 16:
        return None
    if prod(map(typical, loop_sizes(product))) <= (FEWEST_ROWS - 1) * weights.size:
        return None
    table, length = word_order(weights), runs[-1]
    couples, small = (table[..., at].view(f"u{table.itemsize}").mean() for at in (0, 1))
    cost = np.dot(_COSTS, [2 * couples, small - 2 * couples, length - small]) + _RUN_COST
    usual = length * (_ALL_IN_HALVES if small < length else 1)
    return table if cost * _LEAST_GAIN < usual else None


def word_order(weights: Array) -> Array:
    """The table that `order_words` reads."""
    *outer, length = _runs(weights)
    kinds, places = _classify(weights.reshape(-1, 4 * PANEL), length)
    kinds, places = kinds.reshape(-1, length), places.reshape(-1, length)
    order = np.argsort(kinds * length + places, kind="stable")
    table = np.column_stack([(kinds == _COUPLED).sum(1) // 2, (kinds != _LARGE).sum(1), order])
    width = 1 if length < 1 << 8 else 2
    return table.astype(f"u{width}").view(f"i{width}").reshape(*outer, -1)


def _runs(weights: Array) -> list[int]:
    """The axes around a panel's words. The last is the innermost loop of the sum."""
    sizes = list(weights.shape[:-2])
    while sizes and sizes[-1] == 1:
        sizes.pop()
    return sizes


def _classify(words: Array, length: int) -> tuple[Array, Array]:
    """Each word's kind, and its place in its run: the same for a couple."""
    sizes = np.concatenate([np.maximum(words, 0), -np.minimum(words, 0)], 1).view(np.uint16)
    # For each pair, the sum of its positive weights, and that of its negative ones.
    sums = (sizes & 0xFF) + (sizes >> 8)
    kinds = np.where(sums.max(1) <= LARGEST_SUM, _SINGLE, _LARGE)
    places = np.arange(len(words)) % length
    for attempt in range(_ROUNDS):
        single = np.flatnonzero(kinds == _SINGLE)
        runs = single // length
        if attempt:
            # A hash, since the same model must give the same file with any NumPy.
            scrambled = single * (2654435761 + 81006 * attempt) % 65521
            single = single[np.argsort(runs * 65521 + scrambled, kind="stable")]
        is_first = (np.arange(len(single)) - np.searchsorted(runs, runs)) % 2 == 0
        at = np.flatnonzero(is_first[:-1] & (runs[:-1] == runs[1:]))
        first, second = single[at], single[at + 1]
        fit = (sums[first] + sums[second]).max(1) <= LARGEST_SUM
        first, second = first[fit], second[fit]
        kinds[first] = kinds[second] = _COUPLED
        places[first] = places[second] = np.minimum(first, second) % length
    return kinds, places
