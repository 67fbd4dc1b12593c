"""Each public name of ONNX Runtime is here too, or the manual says why not."""

import re
from importlib import import_module
from pathlib import Path

import onnxruntime
import pytest

import variform.onnxruntime as ort
from tests.support.pytorch import import_torch
from variform.onnxruntime.capi import onnxruntime_pybind11_state as errors
from variform.onnxruntime.transformers.io_binding_helper import TypeHelper

PAGE = (Path(__file__).parents[2] / "docs/guide/onnxruntime.md").read_text()
LACKING = {
    name
    for names in re.findall(r"^\| (`.+`) \| \w.+ \|$", PAGE.split("## What is missing")[1], re.M)
    for name in re.findall("`(.+?)`", names)
}


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_every_name_is_there_or_has_a_reason():
    # Its tools become attributes once they are imported.
    names = public(onnxruntime) - {"backend", "datasets", "quantization", "tools", "transformers"}
    missing = names - public(ort)
    for name in names - missing:
        theirs, ours = getattr(onnxruntime, name), getattr(ort, name)
        if isinstance(theirs, type):
            members = public(ours) | set(getattr(ours, "__dataclass_fields__", ()))
            members |= {"name", "value"} if hasattr(ours, "__members__") else set()
            missing |= public(theirs) - members
    assert missing == LACKING


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    theirs, ours = getattr(onnxruntime, name)(), getattr(ort, name)()
    for member in public(theirs):
        if not callable(default := getattr(theirs, member)):
            assert getattr(ours, member) == getattr(default, "value", default), member


def test_every_exception_is_there():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    names = [
        n for n, each in theirs.items() if isinstance(each, type) and issubclass(each, Exception)
    ]
    assert names and all(issubclass(getattr(errors, name), Exception) for name in names)


def test_the_type_helper():
    torch = import_torch()
    theirs = import_module("onnxruntime.transformers.io_binding_helper").TypeHelper
    assert public(TypeHelper) == public(theirs)
    for name in "bool", "float", "float16", "double", "int64", "uint8":
        for function in "ort_type_to_numpy_type", "ort_type_to_torch_type", "ort_type_to_onnx_type":
            ours = getattr(TypeHelper, function)(f"tensor({name})")
            assert ours == getattr(theirs, function)(f"tensor({name})")
    assert TypeHelper.torch_type_to_numpy_type(torch.int32) is theirs.torch_type_to_numpy_type(
        torch.int32
    )
