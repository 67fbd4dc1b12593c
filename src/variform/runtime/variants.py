"""Says why a device can't run a variant. Choosing one is the host program's job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from variform.format import Archive
from variform.runtime import upgrading
from variform.runtime.driver import Device
from variform.runtime.interpreter import CORE_RULES, Block, Translator

FORMAT_CATEGORY = "hal.executable.format"
_SYMBOLS = {"sge": ">=", "uge": ">=", "eq": "="}


@dataclass(frozen=True)
class Variant:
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
