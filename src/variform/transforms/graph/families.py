"""Giving each device family its own copy of the program."""

from dataclasses import dataclass
from typing import NamedTuple

from variform.dialects import flow
from variform.ir.attributes import StringAttr
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation
from variform.ir.passes import Pass, PassManager


class FamilyPasses(NamedTuple):
    """A device family's own passes, at each point of the dispatch phase where families differ."""

    outlining: tuple[Pass, ...]
    before_grouping: tuple[Pass, ...] = ()
    after_grouping: tuple[Pass, ...] = ()
    after_packing: tuple[Pass, ...] = ()
    finishing: tuple[Pass, ...] = ()
    runs_procedures: bool = False


@dataclass(frozen=True)
class SplitFamilies(Pass):
    """Moves the functions into one nested module for each family. The weights are shared."""

    name = "split-families"
    families: tuple[str, ...] = ("cpu",)

    def run(self, root: Operation) -> None:
        assert isinstance(root, ModuleOp)
        contents = list(root.body)
        for family in self.families:
            module = root.body.insert(ModuleOp.empty(family))
            module.attributes[flow.FAMILY], module.location = StringAttr(family), root.location
            is_last = family == self.families[-1]
            module.body.extend(op if is_last else op.clone() for op in contents)


@dataclass(frozen=True)
class ForFamily(Pass):
    """Runs passes on the nested module of one device family, if there is one."""

    name = "for-family"
    family: str
    passes: tuple[Pass, ...]

    def run(self, root: Operation) -> None:
        for module in root.find_all(ModuleOp):
            if module.attributes.get(flow.FAMILY) is StringAttr(self.family):
                PassManager(self.passes).run(module)
