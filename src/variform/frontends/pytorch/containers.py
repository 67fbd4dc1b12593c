"""Results that hold tensors in attributes, such as the caches of `transformers`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map


@contextmanager
def opened_containers(module: torch.nn.Module) -> Iterator[None]:
    """Makes a module give such an object, which torch can't export, as a dict of its tensors."""
    with module.register_forward_hook(lambda module, inputs, result: _opened(result, ())):
        yield


def _opened(result: Any, owners: tuple[int, ...]) -> Any:
    def open_leaf(leaf: Any) -> Any:
        if torch.is_tensor(leaf) or not hasattr(leaf, "__dict__") or _is_symbolic(leaf):
            return leaf
        if callable(leaf) or id(leaf) in owners:
            return None
        public = {name: value for name, value in vars(leaf).items() if not name.startswith("_")}
        fields = _opened(public, (*owners, id(leaf)))
        tensors = tree_map(lambda each: each if torch.is_tensor(each) else None, fields)
        return tensors if any(map(torch.is_tensor, tree_leaves(tensors))) else None

    return tree_map(open_leaf, result)


def _is_symbolic(leaf: Any) -> bool:
    return isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool)
