"""Execution providers, which are Variform's devices under ONNX Runtime's names."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from variform.runtime.devices import NamedDevice, find_device

CPU, VULKAN = "CPUExecutionProvider", "VulkanExecutionProvider"


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    def open(self, threads: int | None) -> NamedDevice:
        name = "cpu" if self.name == CPU else f"vulkan:{self.options['device_id']}"
        return find_device(name, threads)


def get_available_providers() -> list[str]:
    """The CPU is first, so that a program gets a GPU only by naming it."""
    return [CPU, VULKAN]


def candidates(providers: Sequence[Any] | None, options: Any) -> Iterator[Provider]:
    """The providers to try, in order. The last is the CPU."""
    providers = [providers] if isinstance(providers, str) else list(providers or ())
    if options and providers and len(options) != len(providers):
        raise ValueError("`providers` and `provider_options` must be equally long")
    for position, provider in enumerate(providers):
        listed = options[position] if options else {}
        name, given = (provider, listed) if isinstance(provider, str) else provider
        if name == CPU:
            break
        if name == VULKAN:
            yield Provider(VULKAN, {"device_id": str((given or {}).get("device_id", 0))})
        else:
            warnings.warn(f"Variform has no {name}, and goes on without it", stacklevel=4)
    yield Provider(CPU, {})
