"""Says why a device can't run a variant. Choosing one is the host program's job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from variform.format import Archive
from variform.runtime.driver import Device
from variform.runtime.hal import query
from variform.runtime.interpreter import CORE_RULES, Block, Linker, Op

FORMAT_CATEGORY = "hal.executable.format"
_SYMBOLS = {"arith.cmpi sge": ">=", "arith.cmpi uge": ">=", "arith.cmpi eq": "="}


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
        linker = Linker({**CORE_RULES, "hal.device.query": query})
        body = linker.link(self.condition)
        body.run(linker.registers, [device])
        values = {name: linker.registers[register] for name, register in linker.names.items()}
        return [self._describe(term) for term in self._conjuncts() if not values[term]]

    def _producers(self) -> Mapping[int, Op]:
        ops = map(Op._make, self.condition[1]) if self.condition else ()
        return {result: op for op in ops for result in op.results}

    def _conjuncts(self) -> Iterator[int]:
        producers = self._producers()
        pending = list(Op._make(self.condition[1][-1]).operands) if self.condition else []
        while pending:
            value = pending.pop()
            if producers[value].name == "arith.andi":
                pending += reversed(producers[value].operands)
            else:
                yield value

    def _describe(self, value: int) -> str:
        op = self._producers()[value]
        if op.name == "hal.device.query":
            return str(op.attributes["key"][1])
        if op.name == "constant":
            return str(op.attributes["value"])
        if op.name in _SYMBOLS:
            return f" {_SYMBOLS[op.name]} ".join(map(self._describe, op.operands))
        return "its own condition to hold"


def variants_of(archive: Archive, family: str | None = None) -> list[Variant]:
    rows: Sequence[Mapping[str, Any]] = archive.manifest["variants"]
    return [Variant(**row) for row in rows if family in (None, row["family"])]


def needs(lacking: Sequence[str]) -> str:
    return f"needs {', '.join(lacking)}"
