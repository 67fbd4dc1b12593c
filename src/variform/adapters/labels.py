"""Giving a module's numbers the labels that its metadata lists: as strings, or as dictionaries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from variform.runtime.driver import Array

_FEW_ROWS = 16


def labellers(metadata: Mapping[str, Any]) -> list[tuple[str, Callable[[Array], Any]]]:
    """For each output with labels, its name and what turns it into ONNX Runtime's value."""
    return [
        (name, _as_maps(row["keys"]) if "keys" in row else _as_strings(row["strings"]))
        for name, row in metadata.get("labels", {}).items()
    ]


def _as_strings(texts: Sequence[str]) -> Callable[[Array], Array]:
    table = np.array(texts, object)
    return lambda positions: (
        table[positions] if positions.ndim else np.array(table[positions], object)
    )


def _as_maps(keys: Sequence[Any]) -> Callable[[Array], list[dict[Any, float]]]:
    """As in ONNX Runtime, the keys are sorted, and the last of equal ones counts."""
    blank: dict[Any, Any] = dict(sorted({key: at for at, key in enumerate(keys)}.items()))
    columns = list(blank.items())

    def maps(values: Array) -> list[dict[Any, float]]:
        made = []
        if len(values) <= _FEW_ROWS:
            for row in values.tolist():
                made.append(filled := blank.copy())
                for key, column in columns:
                    filled[key] = row[column]
            return made
        # A list for each of many rows would set off the garbage collector.
        made = [blank.copy() for _ in range(len(values))]
        for key, column in columns:
            for filled, value in zip(made, values[:, column].tolist(), strict=True):
                filled[key] = value
        return made

    return maps
