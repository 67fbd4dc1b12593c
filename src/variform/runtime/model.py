"""Loading a module and calling it."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from types import TracebackType
from typing import Any, NoReturn, Self

import numpy as np

from variform.errors import Error, InputError
from variform.files import PathLike
from variform.format import Archive, Module
from variform.runtime.devices import NamedDevice, accelerators, check_system, find_device
from variform.runtime.driver import Array, Device, DeviceArray
from variform.runtime.interpreter import getter
from variform.runtime.recording import Timing
from variform.runtime.session import Function, Session
from variform.runtime.signature import (
    MismatchError,
    TensorSpec,
    check_entry_point,
    check_names,
    convert,
    describe,
    shape_text,
)
from variform.runtime.streams import Stream, initial_state
from variform.runtime.variants import variants_of

_CONTIGUOUS_AND_ALIGNED = 0x101  # NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED


class EntryPoint:
    """A function of a model. Any number of threads may call it at once."""

    def __init__(self, row: Mapping[str, Any], function: Function, device: NamedDevice) -> None:
        self.name: str = row["name"]
        self._remote: Device | None = None if device.family == "cpu" else device.device
        self.inputs = tuple(map(TensorSpec.from_json, row["inputs"]))
        self.outputs = tuple(map(TensorSpec.from_json, row["outputs"]))
        self._input_names = [spec.name for spec in self.inputs]
        self._pick = getter(self._input_names)
        self._in_order = getter([spec.name for spec in self.outputs])
        self._function: Function | None = function
        self._state = list(map(TensorSpec.from_json, row.get("state", ())))
        self._kinds = [port["kind"] for port in row.get("state", ())]

    def run(
        self, inputs: Mapping[str, Any], *, on_device: Collection[str] = ()
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order. They belong to the caller.

        Those that `on_device` names stay on a GPU, as inputs for any model there.
        """
        return self._call(self._ordered(inputs), None, None, on_device and self._kept(on_device))

    def _kept(self, names: Collection[str]) -> Collection[str]:
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in (n.name for n in self.outputs)]:
            known = describe(self.outputs)
            raise InputError(f"there is no output {unknown[0]!r}. The model gives {known}")
        return names if self._remote else ()

    def __call__(self, *inputs: Any) -> Any:
        """The only output, or a tuple of them all."""
        if len(inputs) != len(self.inputs):
            raise InputError(f"got {len(inputs)} inputs; the model takes {describe(self.inputs)}")
        outputs = self._in_order(self._call(inputs, None))
        return outputs[0] if len(outputs) == 1 else outputs

    def profile(self, inputs: Mapping[str, Any]) -> list[Timing]:
        """Runs once, with a barrier after every command, and gives each one's time."""
        timings: list[Timing] = []
        self.run_timed(inputs, timings)
        return timings

    def run_timed(
        self, inputs: Mapping[str, Any], timings: list[Timing] | None
    ) -> dict[str, Array]:
        """Like `run`. If `timings` is a list, the call is profiled into it."""
        return self._call(self._ordered(inputs), timings)

    def stream(self) -> Stream:
        """For calls that share state. Any other call starts afresh, and keeps none."""
        return Stream(self._kinds, self._step)

    def _step(
        self, inputs: Mapping[str, Any], state: Sequence[Array], profile: list[Timing] | None
    ) -> tuple[dict[str, Array], list[Array]]:
        outputs = self._call(self._ordered(inputs), profile, state)
        following = list(outputs.values())[len(outputs) - len(self._state) :]
        return {spec.name: outputs[spec.name] for spec in self.outputs}, following

    def __reduce__(self) -> NoReturn:
        raise Error("a loaded model can't be pickled or copied; load the module in each process")

    def _ordered(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        if type(inputs) is dict and len(inputs) == len(self.inputs):
            try:
                return self._pick(inputs)
            except KeyError:
                pass
        if not isinstance(inputs, Mapping):
            raise InputError(
                f"run takes a dict from names to arrays, not a {type(inputs).__name__}; "
                "call the model itself to pass inputs by position"
            )
        check_names(list(inputs), self.inputs)
        return self._pick(inputs)

    def _call(
        self,
        values: Sequence[Any],
        profile: list[Timing] | None,
        state: Sequence[Array] | None = None,
        on_device: Collection[str] = (),
    ) -> dict[str, Array]:
        """Given `state`, even an empty one, the outputs end with the next."""
        if (function := self._function) is None:
            raise Error("the model is closed")
        arrays = []
        for array, spec in zip(values, self.inputs):  # noqa: B905 (strict is slower)
            if (
                type(array) is not np.ndarray
                or array.dtype is not spec.dtype
                or array.flags.num & _CONTIGUOUS_AND_ALIGNED != _CONTIGUOUS_AND_ALIGNED
            ) and not self._is_here(array, spec):
                array = convert(array, spec)
            arrays.append(array)
        if on_device:
            function = partial(function, on_device=on_device)
        try:
            if not self._state:
                return function(arrays, profile)
            held = state or initial_state(self._state, self.inputs, arrays)
            outputs = function([*arrays, *held], profile)
            return {n.name: outputs[n.name] for n in self.outputs} if state is None else outputs
        except InputError as error:
            given = map("{} is {}".format, self._input_names, (shape_text(x.shape) for x in arrays))
            adds_shapes = arrays and not isinstance(error, MismatchError)
            raise InputError(
                f"{error} ({', '.join(given)})" if adds_shapes else str(error)
            ) from None

    def _is_here(self, value: Any, spec: TensorSpec) -> bool:
        is_resident = type(value) is DeviceArray and value.device is self._remote
        return is_resident and bool(value.dtype == spec.dtype)


class Model(EntryPoint):
    """A module on a device. It is its own first entry point; `model[name]` gives any of them."""

    def __init__(self, archive: Archive, device: NamedDevice, variant: str | None) -> None:
        self.device = device.name
        self.variant, functions = _start(archive, device, variant)
        first, *others = archive.manifest["entry_points"]
        super().__init__(first, functions[first["name"]], device)
        self._others = {
            row["name"]: EntryPoint(row, functions[row["name"]], device) for row in others
        }

    @property
    def entry_points(self) -> list[str]:
        return [self.name, *self._others]

    def __getitem__(self, name: str) -> EntryPoint:
        check_entry_point(name, self.entry_points)
        return self._others.get(name, self)

    def close(self) -> None:
        """Frees the code, weights and threads, once the calls that are under way have ended."""
        for entry_point in (self, *self._others.values()):
            entry_point._function = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model ({describe(self.inputs)}) on {self.device}, variant {self.variant}>"


def _start(
    archive: Archive, device: NamedDevice, variant: str | None
) -> tuple[str, Mapping[str, Function]]:
    """The chosen variant's name, and the entry points."""
    if device.family == "cpu" and archive.manifest.get("hosts"):
        from variform.runtime.cpu.native.session import NativeSession

        native = NativeSession(archive, device, variant)
        return native.variant, native.functions
    session = Session(archive, device, variant)
    return session.variant, session.functions


def load(
    module: PathLike | Module,
    *,
    device: str = "cpu",
    threads: int | None = None,
    variant: str | None = None,
    verify: bool = True,
) -> Model:
    """Loads a module. It holds machine code: trust it as you would a shared library.

    `device` is "cpu", "vulkan", "vulkan:1" or "auto". `variant` forces one, if the device can run
    it. `verify=False` skips the weights' checksum.
    """
    check_system()
    return load_archive(Archive(module, verify), device, threads, variant)


def load_archive(archive: Archive, device: str, threads: int | None, variant: str | None) -> Model:
    if device == "auto":
        for candidate in accelerators(list(archive.manifest["programs"])):
            variants = variants_of(archive, candidate.family)
            if any(variant in (None, v.name) and not v.lacks(candidate.device) for v in variants):
                return Model(archive, candidate, variant)
        device = "cpu"
    return Model(archive, find_device(device, threads), variant)
