"""A model's inputs, from files."""

import zipfile
from collections.abc import Sequence

import numpy as np

from variform.errors import InputError
from variform.runtime.driver import Array
from variform.runtime.signature import TensorSpec


def read_inputs(texts: Sequence[str] | None, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """A model with one input needs no name for it."""
    inputs: dict[str, Array] = {}
    for text in texts or ():
        # A name may itself hold an equals sign, so the model's own names are tried first.
        names = [spec.name for spec in specs if text.startswith(f"{spec.name}=")]
        name = max(names, key=len, default=text.partition("=")[0] if "=" in text else None)
        content = _read(text if name is None else text[len(name) + 1 :])
        if isinstance(content, dict) and name is None:
            inputs.update(content)
        elif isinstance(content, dict):
            raise InputError(f"{text}: a .npz file names its own arrays; give it without NAME=")
        elif name is None and len(specs) != 1:
            raise InputError(f"say which input {text} is: --input NAME={text}")
        else:
            inputs[specs[0].name if name is None else name] = content
    return inputs


def _read(path: str) -> Array | dict[str, Array]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except OSError as error:
        raise InputError(f"{path}: can't read the file: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a whole .npy or .npz file of numbers") from None
