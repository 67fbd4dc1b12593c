"""A compiled host program, initialized on the CPU."""

from typing import cast

import numpy as np

from variform.errors import LoadError
from variform.format import WEIGHTS, Archive, with_state
from variform.runtime.cpu import abi
from variform.runtime.cpu.device import FEATURE_CATEGORY, CpuDevice, executable_format
from variform.runtime.cpu.features import FEATURE_BITS
from variform.runtime.cpu.image import MappedImage, foreign_function
from variform.runtime.cpu.memory import address_of
from variform.runtime.cpu.native.calls import Caller
from variform.runtime.cpu.native.contexts import WORD, context_words
from variform.runtime.cpu.native.observing import Observer
from variform.runtime.devices import NamedDevice, architecture
from variform.runtime.driver import Code
from variform.runtime.variants import Choice


class NativeSession:
    """`forced` names a variant to load in place of the one that the program selects."""

    def __init__(self, archive: Archive, named: NamedDevice, forced: str | None) -> None:
        choice, device = Choice(archive, named, forced), cast(CpuDevice, named.device)
        host = archive.manifest["hosts"].get(executable_format(architecture()))
        if host is None:
            raise choice.no_match()
        if host["services_version"] > abi.SERVICES_VERSION:
            raise LoadError(f"{archive.name} needs a later version of Variform")
        image = MappedImage(archive.read(host["code"]))
        stored = (WORD * (host["global_words"] + 1))()
        words = {"globals": address_of(np.asarray(stored)), "features": _feature_bits(device)}
        enter, select = (image.address + host["symbols"][name] for name in ("enter", "select"))
        answers = context_words(words)
        if foreign_function(select, enter)(answers):
            raise choice.no_match()
        selected = host["variants"][answers[abi.CONTEXT["variant"]]]
        row = next((each for each in host["variants"] if each["name"] == forced), selected)
        executable = device.load_executable(Code(archive.read(row["code"]), row, ()))
        weights = np.frombuffer(archive.read(WEIGHTS), np.uint8)
        words |= {"weights": address_of(weights), "kernels": executable.image.address}
        observer = Observer(archive, device, executable, weights)
        caller = Caller(executable.pool, words, observer, host["draws_entropy"], (image, stored))
        caller.initialize(image.address + row["initialize"])
        self.variant: str = row["name"]
        entries = zip(
            map(with_state, archive.manifest["entry_points"]), row["functions"], strict=True
        )
        self.functions = {
            entry["name"]: caller.function(image.address + at, entry["inputs"], entry["outputs"])
            for entry, at in entries
        }


def _feature_bits(device: CpuDevice) -> int:
    has = device.properties.get
    names = FEATURE_BITS[architecture()]
    return sum(1 << bit for bit, name in enumerate(names) if has((FEATURE_CATEGORY, name)))
