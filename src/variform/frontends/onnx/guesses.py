"""Conditions that only a call decides, but that the importer must take one way or the other."""

import hashlib
from collections.abc import Mapping, Sequence

from variform.builder.host import Condition, HostSizes
from variform.ir.core import Value
from variform.model_form import guess_mark


class Guesses:
    """Each guess leaves a check in the module. In a form, the check's message has the guess's key,
    so that a call which fails it can ask for the form with the opposite fact.
    """

    def __init__(self, facts: Mapping[str, bool] | None) -> None:
        """`facts` is None for a plain module."""
        self._facts = facts
        self._by_condition: dict[Value, bool] = {}
        # Those that the importer may take back, if what follows them can't be built.
        self.doubtful: dict[str, bool] = {}

    @property
    def can_be_corrected(self) -> bool:
        return self._facts is not None

    def take(
        self,
        host: HostSizes,
        place: Sequence[object],
        condition: Condition,
        guess: bool,
        message: str,
        is_doubtful: bool,
    ) -> bool:
        if isinstance(condition, bool):
            return condition
        if self._facts is not None:
            key = hashlib.sha256(repr(place).encode()).hexdigest()[:16]
            if is_doubtful and key not in self._facts and condition not in self._by_condition:
                self.doubtful[key] = guess
            guess = self._facts.get(key, self._by_condition.get(condition, guess))
            self._by_condition[condition] = guess
            message += guess_mark(key, guess)
        host.require(condition if guess else host.equal(host.select(condition, 1, 0), 0), message)
        return guess
