"""Giving a module's numbers the labels that its metadata lists: as strings, or as dictionaries."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from variform.runtime.driver import Array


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
    columns = sorted({key: column for column, key in enumerate(keys)}.items())
    if len(columns) == len(keys) == 2 and columns[0][1] == 0:
        return partial(_pairs, *keys)
    return partial(_maps, columns, dict(columns))


def _pairs(first: Any, second: Any, values: Array) -> list[dict[Any, float]]:
    """The usual case, which a display builds in half the time."""
    return [{first: a, second: b} for a, b in values.tolist()]


def _maps(
    columns: list[tuple[Any, int]], blank: dict[Any, Any], values: Array
) -> list[dict[Any, float]]:
    maps = []
    for row in values.tolist():
        maps.append(filled := blank.copy())
        for key, column in columns:
            filled[key] = row[column]
    return maps
