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
# A word's time in a couple, alone and in halves; and that of starting a run's loops.
_COSTS, _RUN_COST = (0.78, 1.02, 1.45), 0.5
# The same for a kernel that takes every word in halves, and so prepares for that.
_ALL_IN_HALVES, _LEAST_GAIN = 1.25, 1.03


def is_read_often(product: GenericOp, weights: Array) -> bool:
    """Whether several rows meet each of these weights, which are in panels."""
    uses = prod(map(typical, loop_sizes(product)))
    return weights.ndim > 3 and uses > (FEWEST_ROWS - 1) * weights.size


def word_order(weights: Array) -> Array | None:
    """The table that `order_words` reads, for bytes in panels; None if it would save no time."""
    *leading, lanes, group = weights.shape
    while leading and leading[-1] == 1:
        leading.pop()
    if (lanes, group) != (PANEL, 4) or not leading or not 1 < leading[-1] < 1 << 16:
        return None
    *outer, length = leading
    kinds, places = _classify(weights.reshape(-1, lanes * group), length)
    counts = [(kinds.reshape(-1, length) == kind).sum(1) for kind in range(len(_COSTS))]
    cost = np.dot(_COSTS, np.mean(counts, 1)) + _RUN_COST
    if cost * _LEAST_GAIN > length * (_ALL_IN_HALVES if counts[-1].any() else 1):
        return None
    order = np.argsort((kinds * length + places).reshape(prod(outer), length), kind="stable")
    table = np.column_stack([counts[0] // 2, counts[0] + counts[1], order])
    width = 1 if length < 1 << 8 else 2
    return table.astype(f"u{width}").view(f"i{width}").reshape(*outer, -1)


def _classify(words: Array, length: int) -> tuple[Array, Array]:
    """Each word's position in `_COSTS`, and its place in its run: the same for a couple."""
    sizes = np.concatenate([np.maximum(words, 0), -np.minimum(words, 0)], 1).view(np.uint16)
    # For each pair, the sum of its positive weights, and that of its negative ones.
    sums = (sizes & 0xFF) + (sizes >> 8)
    kinds, places = np.where(sums.max(1) <= LARGEST_SUM, 1, 2), np.arange(len(words)) % length
    for attempt in range(_ROUNDS):
        single = np.flatnonzero(kinds == 1)
        runs = single // length
        if attempt:
            scrambled = single * (2654435761 + 81006 * attempt) % 65521
            single = single[np.argsort(runs * 65521 + scrambled, kind="stable")]
        is_first = (np.arange(len(single)) - np.searchsorted(runs, runs)) % 2 == 0
        at = np.flatnonzero(is_first[:-1] & (runs[:-1] == runs[1:]))
        first, second = single[at], single[at + 1]
        fit = (sums[first] + sums[second]).max(1) <= LARGEST_SUM
        first, second = first[fit], second[fit]
        kinds[first] = kinds[second] = 0
        places[first] = places[second] = np.minimum(first, second) % length
    return kinds, places
