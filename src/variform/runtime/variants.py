"""Says why a device can't run a variant. Choosing one is the host program's job."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from variform.errors import DeviceError
from variform.format import Archive
from variform.runtime import upgrading
from variform.runtime.devices import NamedDevice
from variform.runtime.driver import Device
from variform.runtime.interpreter import CORE_RULES, Block, Translator

FORMAT_CATEGORY = "hal.executable.format"
_SYMBOLS = {"sge": ">=", "uge": ">=", "eq": "="}


class Variant(NamedTuple):
    """A row of the manifest's table of variants."""

    name: str
    family: str
    format: str
    condition: Block | None
    code: str
    exports: str

    def terms(self) -> list[str]:
        """The parts of the condition, all of which must hold."""
        return [self._describe(term) for term in self._conjuncts()]

    def lacks(self, device: Device) -> list[str]:
        """What the device would need in order to run this variant."""
        if not device.properties.get((FORMAT_CATEGORY, self.format)):
            return [f"a device that runs {self.format} code"]
        if self.condition is None:
            return []
        at = Translator(CORE_RULES, device.properties)
        at.translate(self.condition).run(at.registers)
        failed = [term for term in self._conjuncts() if not at.registers[at.names[term]]]
        return list(map(self._describe, failed))

    def _producer(self, value: int) -> Sequence[Any]:
        assert self.condition is not None
        return next(op for op in self.condition[1] if value in op[1])

    def _conjuncts(self) -> Iterator[int]:
        pending = list(self.condition[2]) if self.condition else []
        while pending:
            name, _, operands, *_ = self._producer(value := pending.pop())
            if name == "arith.andi":
                pending += reversed(operands)
            else:
                yield value

    def _describe(self, value: int) -> str:
        match self._producer(value):
            case ["hal.device.query", _, _, {"key": key}, _]:
                return str(key)
            case ["arith.constant", _, _, {"value": number}, _]:
                return str(number)
            case ["arith.cmpi", _, operands, {"predicate": predicate}, _] if predicate in _SYMBOLS:
                return f" {_SYMBOLS[predicate]} ".join(map(self._describe, operands))
        return "its own condition to hold"


def variants_of(archive: Archive, family: str | None = None) -> list[Variant]:
    rows = upgrading.read_variants(archive)
    return [Variant(**row) for row in rows if family in (None, row["family"])]


def needs(lacking: Sequence[str]) -> str:
    return f"needs {', '.join(lacking)}"


class Choice:
    """A device's variants of a module, and the errors for when it can run none, or not `forced`."""

    def __init__(self, archive: Archive, device: NamedDevice, forced: str | None) -> None:
        self._archive = archive
        self._named = device
        self.variants = {item.name: item for item in variants_of(archive, device.family)}
        if not self.variants:
            raise self.no_match()
        if forced is not None:
            self._check_forced(forced)

    def _check_forced(self, name: str) -> None:
        if name not in self.variants:
            raise DeviceError(
                f"{self._archive.name} has no {self._named.family} variant named {name!r}; "
                f"it has {', '.join(self.variants)}"
            )
        if lacking := self.variants[name].lacks(self._named.device):
            raise DeviceError(f"{self._where} can't run the variant {name}: it {needs(lacking)}")

    @property
    def _where(self) -> str:
        return f"the device {self._named.name} ({self._named.device.description})"

    def no_match(self) -> DeviceError:
        lines = [f"{self._archive.name} has no variant for {self._where}:"]
        lines += [f"  {item.name}: {self._why_not(item)}" for item in variants_of(self._archive)]
        lines.append(self._remedy())
        return DeviceError("\n".join(lines))

    def _why_not(self, variant: Variant) -> str:
        if variant.family != self._named.family:
            return f"is for the device {variant.family}"
        return needs(variant.lacks(self._named.device))

    def _remedy(self) -> str:
        built = {variant.family for variant in variants_of(self._archive)}
        for target in self._archive.manifest["targets"]:
            keys = map(tuple, target["needs"])
            if target["family"] == self._named.family and all(
                map(self._named.device.properties.get, keys)
            ):
                # A target that is a whole family already has every variant that the model allows.
                if target["name"] in built:
                    return "Run it on another device."
                return f"Compile it with --target {target['name']}."
        return "No --target serves this device."
