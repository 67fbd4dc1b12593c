"""Choosing the next token from logits."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from variform.errors import Error, InputError
from variform.runtime.driver import Array

# The likeliest few nearly always hold `top_p`, and sorting them all would take a step's time.
_FIRST_CANDIDATES = 256


def check_count(name: str, number: object) -> None:
    if number is not None and not (isinstance(number, Integral) and int(number) >= 0):
        raise InputError(f"{name} must be a whole number that isn't negative, not {number!r}")


class Sampler:
    """The steps come in transformers' order: the penalty, the temperature, `top_k`, `top_p`."""

    def __init__(
        self, temperature: float, top_k: int | None, top_p: float, penalty: float, seed: int | None
    ) -> None:
        check_count("top_k", top_k)
        check_count("seed", seed)
        for name, number, fits, bounds in (
            ("temperature", temperature, lambda: 0 <= temperature < np.inf, "0 or more"),
            ("top_p", top_p, lambda: 0 < top_p <= 1, "above 0 and at most 1"),
            ("repetition_penalty", penalty, lambda: 0 < penalty < np.inf, "above 0"),
        ):
            if not isinstance(number, Real) or not fits():
                raise InputError(f"{name} must be {bounds}, not {number!r}")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._penalty = penalty
        self._random = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: Array, earlier: Sequence[int]) -> int:
        """It may change `logits`."""
        if self._penalty != 1:
            seen = logits[earlier]
            logits[earlier] = np.where(seen > 0, seen / self._penalty, seen * self._penalty)
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise Error(f"the model's greatest logit is {logits[best]}, so no token can be chosen")
        if self._random is None:
            return best
        tokens = _greatest(logits, self._top_k) if self._top_k else np.arange(len(logits))
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens] - logits[best]) / np.float64(self._temperature))
        if self._top_p < 1:
            kept = _nucleus(weights, self._top_p * weights.sum())
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted(self._random.random() * totals[-1], "right")])


def _greatest(values: Array, count: int) -> Array:
    """Their positions, the greatest first."""
    found = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return found[np.lexsort((found, -values[found]))]


def _nucleus(weights: Array, wanted: float) -> Array:
    order = _greatest(weights, _FIRST_CANDIDATES)
    if weights[order].sum() < wanted:
        order = _greatest(weights, len(weights))
    return order[: weights[order].cumsum().searchsorted(wanted) + 1]
