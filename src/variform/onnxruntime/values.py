"""`OrtValue`: a tensor, a sequence or an empty optional, always in the host's memory."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from variform.onnxruntime.element_types import code_of, dtype_of, type_name
from variform.onnxruntime.errors import InvalidArgument
from variform.runtime.dlpack import from_dlpack
from variform.runtime.driver import Array


def check_on_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f"Variform's values are on the device 'cpu', not {device_type!r}")


class OrtValue:
    def __init__(self, content: Array | list[Array] | None) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Shares the memory of a contiguous array."""
        check_on_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Reads the array's bits as another type of the same width."""
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize:
            raise InvalidArgument(f"an array of {data.dtype} can't hold the bits of {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._content, np.ndarray):
            raise InvalidArgument("this value is not a tensor")
        return self._content

    def update_inplace(self, data: "Array | OrtValue") -> None:
        given, own = np.asarray(data), self.numpy()
        if (given.dtype, given.size) != (own.dtype, own.size):
            raise InvalidArgument(
                f"{given.dtype}{list(given.shape)} doesn't fit {own.dtype}{list(own.shape)}"
            )
        own[...] = given.reshape(own.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._content, list) and self._content:
            return f"seq({type_name(self._content[0].dtype.name)})"
        return type_name(self.numpy().dtype.name)

    def element_type(self) -> int:
        return code_of(type_name(self.numpy().dtype.name))

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def content_of(value: Any) -> Any:
    return value._content if isinstance(value, OrtValue) else value


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
