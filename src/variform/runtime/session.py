"""One family's host program, initialized on one device for the interpreter."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from variform.format import WEIGHTS, Archive, with_state
from variform.runtime import upgrading
from variform.runtime.devices import NamedDevice
from variform.runtime.driver import Array, Buffer, Code, DeviceArray
from variform.runtime.hal import HalTranslator, LoadedExecutable, StatusError
from variform.runtime.interpreter import PROFILE, Block
from variform.runtime.recording import Timing
from variform.runtime.signature import TensorSpec
from variform.runtime.variants import Choice

# An entry point. It takes contiguous arrays of the right types, and perhaps a list for a profile.
# The interpreter's also take the names of outputs that stay on the device, as state does.
Function = Callable[..., dict[str, Array]]


class Session:
    """`forced` names a variant to load in place of the one that the program selects."""

    executable: LoadedExecutable

    def __init__(self, archive: Archive, device: NamedDevice, forced: str | None) -> None:
        self.device = device.device
        self.globals: dict[str, Any] = {}
        self._archive = archive
        self._choice = Choice(archive, device, forced)
        self._forced = forced
        self._constants: dict[tuple[int, int], Buffer] = {}
        self._weights = np.frombuffer(archive.read(WEIGHTS), np.uint8)
        program = upgrading.read_program(archive, device.family)
        self.costs: dict[str, Block] = program["costs"]
        try:
            for initializer in program["initializers"]:
                self._translate(initializer, ())((), None)
        except StatusError:
            raise self._choice.no_match() from None
        self.variant = self.executable.variant
        self.functions = {
            row["name"]: self._translate(program["functions"][row["name"]], row["outputs"])
            for row in map(with_state, archive.manifest["entry_points"])
        }

    def load_variant(self, name: str) -> None:
        variant = self._choice.variants[self._forced or name]
        table = upgrading.read_exports(self._archive, variant.exports)
        exports = table["exports"]
        details = [export["details"] for export in exports]
        self.executable = LoadedExecutable(
            variant.name,
            self.device.load_executable(
                Code(self._archive.read(variant.code), table["layout"], details)
            ),
            {export["name"]: ordinal for ordinal, export in enumerate(exports)},
            exports,
        )

    def load_constant(self, offset: int, length: int) -> Buffer:
        if offset + length > len(self._weights):
            raise self._archive.damaged("the weights are cut short")
        if (offset, length) not in self._constants:
            data = self._weights[offset : offset + length]
            self._constants[offset, length] = self.device.import_constant(data)
        return self._constants[offset, length]

    def _translate(self, block: Block, outputs: Sequence[Any]) -> Function:
        translator = HalTranslator(self)
        (parameters, steps, results), initial = translator.translate(block), translator.registers
        # A function's parameters take the registers right after the profile's.
        start = slice(PROFILE, PROFILE + 1 + len(parameters))
        specs, imported = list(map(TensorSpec.from_json, outputs)), self.device.import_array
        is_state = [port.get("kind") in ("storage", "value") for port in outputs]

        def call(
            arrays: Sequence[Any], profile: list[Timing] | None, on_device: Container[str] = ()
        ) -> dict[str, Array]:
            registers = initial.copy()
            views = [
                (x.buffer if type(x) is DeviceArray else imported(x), x.shape, x.dtype)
                for x in arrays
            ]
            registers[start] = profile, *views
            for step in steps:
                step(registers)
            return {
                spec.name: self._kept(view[0], spec.dtype, view[1])
                if stays or spec.name in on_device
                else view[0].to_array(spec.dtype, view[1])
                for view, spec, stays in zip(results(registers), specs, is_state, strict=True)
            }

        return call

    def _kept(self, buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        if not hasattr(buffer, "stay_on_device"):
            return buffer.to_array(dtype, shape)
        buffer.stay_on_device()
        return DeviceArray(buffer, shape, dtype, self.device)
