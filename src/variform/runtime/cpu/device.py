"""The host's CPU as a device."""

import os
from collections.abc import Sequence
from functools import cached_property

from variform.runtime.cpu.checking import CheckedTemplate
from variform.runtime.cpu.commands import CpuExecutable, CpuTemplate
from variform.runtime.cpu.features import cpu_features, cpu_name
from variform.runtime.cpu.image import MappedImage
from variform.runtime.cpu.memory import Arenas, HostBuffer, Results
from variform.runtime.cpu.pool import Pool, shared_pool
from variform.runtime.cpu.threads import thread_count
from variform.runtime.devices import architecture
from variform.runtime.driver import Code, Command, Device, Template

FEATURE_CATEGORY = "hal.cpu"


def executable_format(architecture: str) -> str:
    return f"flat-{architecture}"


class CpuDevice:
    is_accelerator = False
    import_constant = import_array = HostBuffer

    def __init__(self, threads: int | None) -> None:
        self.threads = thread_count(threads)
        self.allocate_mappable = Results().allocate
        self.allocate_transient = Arenas().take
        self.checks_memory = os.environ.get("VARIFORM_CHECK_MEMORY", "") not in ("", "0")
        self._scratch = Arenas()
        self._pool: Pool | None = None

    @property
    def description(self) -> str:
        return f"{cpu_name()}, {self.threads} thread{'s' * (self.threads != 1)}"

    @cached_property
    def properties(self) -> dict[tuple[str, str], int]:
        features = {(FEATURE_CATEGORY, name): has for name, has in cpu_features().items()}
        return {("hal.executable.format", executable_format(architecture())): True, **features}

    def load_executable(self, code: Code) -> CpuExecutable:
        """The code holds the kernels' image and then the executor's."""
        executor = code.layout["executor"]
        start = executor["start"]
        self._pool = shared_pool(bytes(code.data[start:]), executor, self.threads)
        image = MappedImage(code.data[:start], code.layout.get("imports"))
        kernels = [image.address + export["entry"] for export in code.exports]
        return CpuExecutable(image, kernels, self._pool)

    def prepare(self, commands: Sequence[Command]) -> Template:
        assert self._pool is not None, "initializers load the executable before any call"
        if self.checks_memory:
            return CheckedTemplate(commands, self._pool, self._scratch)
        return CpuTemplate(commands, self._pool, self._scratch)


def open_devices(threads: int | None) -> Sequence[Device]:
    return [CpuDevice(threads)]
