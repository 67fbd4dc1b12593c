"""Translating between the element types of ONNX Runtime, ONNX, NumPy and PyTorch."""

from importlib import import_module
from typing import Any

import numpy as np

from variform.onnxruntime.element_types import code_of, dtype_of
from variform.onnxruntime.session import InferenceSession
from variform.runtime.scalars import dtype_named


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return code_of(ort_type)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _scalar_type(dtype_of(code_of(ort_type)))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(dtype_of(code_of(ort_type)))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return _scalar_type(dtype_named(str(torch_type).removeprefix("torch.")))

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _type_map(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _type_map(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _type_map(ort_session, TypeHelper.ort_type_to_torch_type)


def _scalar_type(dtype: np.dtype[Any]) -> Any:
    return bool if dtype.kind == "b" else dtype.type


def _type_of(name: str, args: Any) -> str:
    for arg in args:
        if arg.name == name:
            return str(arg.type)
    raise ValueError(f"there is no {name!r}; there are {', '.join(arg.name for arg in args)}")


def _type_map(session: InferenceSession, translate: Any) -> dict[str, Any]:
    return {arg.name: translate(arg.type) for arg in session.get_inputs() + session.get_outputs()}
