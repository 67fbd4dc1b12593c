"""`IOBinding`: inputs that are read from the caller's memory, and outputs written into it."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from variform.onnxruntime.element_types import dtype_of
from variform.onnxruntime.errors import Fail, InvalidArgument
from variform.onnxruntime.values import OrtValue, check_on_cpu, content_of
from variform.runtime.driver import Array


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._input_names = [
            each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())
        ]
        self._output_names = [each.name for each in session.get_outputs()]
        self._inputs: dict[str, Any] = {}
        # None stands for an output that each call allocates.
        self._targets: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_on_cpu(device_type)
        self.bind_ortvalue_input(name, _value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        _check_name("input", name, self._input_names)
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_on_cpu(device_type)
        if buffer_ptr is None:
            self._bind_target(name, None)
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its `element_type` and `shape`")
        else:
            self._bind_target(name, _value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [own or self._results.get(n, OrtValue(None)) for n, own in self._targets.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = map(content_of, self.get_outputs())
        return [each.copy() if isinstance(each, np.ndarray) else each for each in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The host's memory is never out of date."""

    def synchronize_outputs(self) -> None:
        """A call has written its outputs by the time it returns."""

    def _bind_target(self, name: str, target: OrtValue | None) -> None:
        _check_name("output", name, self._output_names)
        self._targets[name] = target
        self._results.pop(name, None)

    def _run(self, session: Any, run_options: Any) -> None:
        """The buffers are written last, so one may be bound as an input too."""
        if not self._targets:
            raise Fail("no output is bound")
        computed = session.run(list(self._targets), self._inputs, run_options)
        results = dict(zip(self._targets, computed, strict=True))
        buffers = {name: own.numpy() for name, own in self._targets.items() if own is not None}
        for name, buffer in buffers.items():
            result = OrtValue(results[name]).numpy()
            if (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
                raise InvalidArgument(
                    f"output {name!r} is {result.dtype}{list(result.shape)}, "
                    f"but its buffer is {buffer.dtype}{list(buffer.shape)}"
                )
        for name, buffer in buffers.items():
            buffer[...] = results.pop(name)
        self._results = {name: OrtValue(result) for name, result in results.items()}


def _check_name(kind: str, name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise InvalidArgument(f"there is no {kind} {name!r}; there are {', '.join(names)}")


def _value_at(address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    dtype, shape = dtype_of(element_type), tuple(map(int, shape))
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size and not address):
        raise InvalidArgument(f"there is no buffer of shape {list(shape)} at address {address}")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(np.ndarray(shape, dtype, memory))
