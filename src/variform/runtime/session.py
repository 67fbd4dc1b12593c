"""One family's host program, initialized on one device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from variform.errors import DeviceError
from variform.format import WEIGHTS, Archive
from variform.runtime import upgrading
from variform.runtime.devices import NamedDevice
from variform.runtime.driver import Buffer, Code
from variform.runtime.hal import HalTranslator, LoadedExecutable, StatusError
from variform.runtime.interpreter import PROFILE, Block
from variform.runtime.recording import Timing
from variform.runtime.variants import Variant, needs, variants_of

Function = Callable[[Sequence[Any], list[Timing] | None], Sequence[Any]]


class Session:
    """`forced` names a variant to load in place of the one that the program selects."""

    executable: LoadedExecutable

    def __init__(self, archive: Archive, device: NamedDevice, forced: str | None) -> None:
        self.device = device.device
        self.globals: dict[str, Any] = {}
        self._archive = archive
        self._named = device
        self._variants = {item.name: item for item in variants_of(archive, device.family)}
        self._forced = forced
        self._constants: dict[tuple[int, int], Buffer] = {}
        if not self._variants:
            raise self._no_match()
        if forced is not None:
            self._check_forced(forced)
        self._weights = np.frombuffer(archive.read(WEIGHTS), np.uint8)
        program = upgrading.read_program(archive, device.family)
        self.costs: dict[str, Block] = program["costs"]
        try:
            for initializer in program["initializers"]:
                self._translate(initializer)((), None)
        except StatusError:
            raise self._no_match() from None
        self.functions = {
            name: self._translate(body) for name, body in program["functions"].items()
        }

    def load_variant(self, name: str) -> None:
        variant = self._variants[self._forced or name]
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

    def _translate(self, block: Block) -> Function:
        translator = HalTranslator(self)
        (parameters, steps, results), initial = translator.translate(block), translator.registers
        # A function's parameters take the registers right after the profile's.
        start = slice(PROFILE, PROFILE + 1 + len(parameters))

        def call(arguments: Sequence[Any], profile: list[Timing] | None) -> Sequence[Any]:
            registers = initial.copy()
            registers[start] = profile, *arguments
            for step in steps:
                step(registers)
            return results(registers)

        return call

    def _check_forced(self, name: str) -> None:
        if name not in self._variants:
            raise DeviceError(
                f"{self._archive.name} has no {self._named.family} variant named {name!r}; "
                f"it has {', '.join(self._variants)}"
            )
        if lacking := self._variants[name].lacks(self.device):
            raise DeviceError(f"{self._where} can't run the variant {name}: it {needs(lacking)}")

    @property
    def _where(self) -> str:
        return f"the device {self._named.name} ({self.device.description})"

    def _no_match(self) -> DeviceError:
        lines = [f"{self._archive.name} has no variant for {self._where}:"]
        lines += [f"  {item.name}: {self._why_not(item)}" for item in variants_of(self._archive)]
        lines.append(self._remedy())
        return DeviceError("\n".join(lines))

    def _why_not(self, variant: Variant) -> str:
        if variant.family != self._named.family:
            return f"is for the device {variant.family}"
        return needs(variant.lacks(self.device))

    def _remedy(self) -> str:
        built = {variant.family for variant in variants_of(self._archive)}
        for target in self._archive.manifest["targets"]:
            keys = map(tuple, target["needs"])
            if target["family"] == self._named.family and all(
                map(self.device.properties.get, keys)
            ):
                # A target that is a whole family already has every variant that the model allows.
                if target["name"] in built:
                    return "Run it on another device."
                return f"Compile it with --target {target['name']}."
        return "No --target serves this device."
